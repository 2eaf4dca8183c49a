//! Something described in JSON, with the bytes of its files behind it. Boards share no disk.

use anyhow::Context;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::output;
use crate::status::Status;

pub(super) fn pack(label: &impl Serialize, files: &[&[u8]]) -> anyhow::Result<Vec<u8>> {
    let lengths: Vec<usize> = files.iter().map(|file| file.len()).collect();
    let json = serde_json::to_vec(&(label, lengths))?;
    Ok([&[&json[..]], files].concat().concat())
}

pub(super) fn unpack<T: DeserializeOwned>(parcel: &[u8]) -> anyhow::Result<(T, Vec<&[u8]>)> {
    let mut json = serde_json::Deserializer::from_slice(parcel).into_iter::<(T, Vec<usize>)>();
    let (label, lengths) = json.next().context("a parcel is empty")??;
    let mut rest = &parcel[json.byte_offset()..];
    let files =
        lengths.into_iter().map(|len| rest.split_off(..len).context("a parcel is cut short"));
    Ok((label, files.collect::<anyhow::Result<_>>()?))
}

/// An error on its way to the controller, which is the one to print it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Refusal {
    pub(super) message: String,
    pub(super) status: Status,
}

impl Refusal {
    pub(super) fn print(&self) -> Status {
        output::fail(&anyhow::anyhow!("{}", self.message));
        self.status
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Refusal {
        Refusal { message: format!("{error:#}"), status: Status::of(&error) }
    }
}
