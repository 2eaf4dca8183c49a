//! Carries out one worker's share of a step's exchanges.

use vta_collectives::{Collective, CollectiveError, Communicator, DataType, Group, Reduction};

use super::part::Part;
use crate::Program;
use crate::passes::ir::Node;
use crate::program::{Exchange, Message};
use crate::region::Region;

/// Fills `result` with what the others have for this worker, and sends them theirs from `source`.
/// Either is empty for a worker that has none.
pub(super) fn communicate(
    communicator: &Communicator,
    program: &Program,
    node: &Node,
    source: &Part,
    result: &mut Part,
) -> Result<(), CollectiveError> {
    for exchange in program.exchanges(node) {
        match exchange {
            Exchange::Round(messages) => round(communicator, &messages, source, result)?,
            Exchange::Collective { kind, members, parts }
                if members.contains(&communicator.id()) =>
            {
                let group = Group::new(members)?;
                if kind == Collective::AllToAll {
                    let wanted = group.members().iter().map(|&member| program.held(node, member));
                    all_to_all(communicator, &group, &parts, wanted, source, result)?;
                } else {
                    collective(communicator, kind, &group, &parts, source, result)?;
                }
            }
            Exchange::Collective { .. } => {}
        }
    }
    Ok(())
}

fn collective(
    communicator: &Communicator,
    kind: Collective,
    group: &Group,
    parts: &[Region],
    source: &Part,
    result: &mut Part,
) -> Result<(), CollectiveError> {
    let lengths = result.lengths(parts);
    let is_root = group.members()[0] == communicator.id();
    let (int32, sum) = (DataType::I32, Reduction::Sum);
    match kind {
        Collective::Broadcast => communicator.broadcast(group, 0, &mut result.bytes),
        Collective::Scatter => {
            let packed = if is_root { source.pack(parts) } else { Vec::new() };
            communicator.scatter(group, 0, &packed, &mut result.bytes, &lengths)
        }
        Collective::AllReduce => {
            communicator.all_reduce(group, &source.bytes, &mut result.bytes, int32, sum)
        }
        Collective::ReduceScatter => {
            let packed = source.pack(parts);
            communicator.reduce_scatter(group, &packed, &mut result.bytes, &lengths, int32, sum)
        }
        Collective::Gather if !is_root => {
            communicator.gather(group, 0, &source.bytes, &mut Vec::new(), &lengths)
        }
        _ => {
            let mut packed = vec![0; lengths.iter().sum()];
            if kind == Collective::Gather {
                communicator.gather(group, 0, &source.bytes, &mut packed, &lengths)?;
            } else {
                communicator.all_gather(group, &source.bytes, &mut packed, &lengths)?;
            }
            result.unpack(parts, &packed);
            Ok(())
        }
    }
}

fn all_to_all(
    communicator: &Communicator,
    group: &Group,
    held: &[Region],
    wanted: impl Iterator<Item = Region>,
    source: &Part,
    result: &mut Part,
) -> Result<(), CollectiveError> {
    let outgoing: Vec<Region> = wanted.map(|theirs| source.region.intersection(&theirs)).collect();
    let incoming: Vec<Region> =
        held.iter().map(|theirs| theirs.intersection(&result.region)).collect();
    let (sent, received) = (source.lengths(&outgoing), result.lengths(&incoming));
    let mut packed = vec![0; received.iter().sum()];
    communicator.all_to_all(group, &source.pack(&outgoing), &mut packed, &sent, &received)?;
    result.unpack(&incoming, &packed);
    Ok(())
}

fn round(
    communicator: &Communicator,
    messages: &[Message],
    source: &Part,
    result: &mut Part,
) -> Result<(), CollectiveError> {
    let outgoing = messages.iter().find(|message| message.from == communicator.id());
    let outgoing = outgoing.map(|out| (out.to, source.pack(std::slice::from_ref(&out.region))));
    let Some(incoming) = messages.iter().find(|message| message.to == communicator.id()) else {
        return outgoing.map_or(Ok(()), |(to, bytes)| communicator.send(to, &bytes));
    };
    let mut piece = Part::zeros(incoming.region.clone(), result.dtype);
    match outgoing {
        Some((to, bytes)) => {
            communicator.send_receive(to, &bytes, incoming.from, &mut piece.bytes)?
        }
        None => communicator.receive(incoming.from, &mut piece.bytes)?,
    }
    result.fill_from(&piece);
    Ok(())
}
