//! Multiplies two 8-bit matrices through the command queue: `C = (A x B^T) >> 8`.
//!
//! Run it with `cargo run -p vta-runtime --example matmul`. Only the line that opens the device
//! would differ on a board.

use std::error::Error;

use vta_hw_config::{Config, Target};
use vta_isa::{AluOp, MemoryType, MicroOp, SramIndex, Transfer, Unit};
use vta_runtime::{CommandQueue, Commands, Kernel, Loop, Step};

/// A is `M x K`, B is `N x K`, and C is `M x N`.
const M: usize = 32;
const K: usize = 128;
const N: usize = 64;
/// In the default geometry an input or output element is 1 x 16 values, and a weight 16 x 16.
const BLOCK: usize = 16;

fn main() -> Result<(), Box<dyn Error>> {
    let device = vta_sim::open(Config::default(), Target::default(), vta_sim::Options::default())?;
    let mut random = fastrand::Rng::with_seed(0);
    let a: Vec<u8> = (0..M * K).map(|_| random.u8(..)).collect();
    let b: Vec<u8> = (0..N * K).map(|_| random.u8(..)).collect();

    // The rows of A and C are runs of elements already. B is cut into blocks, row by row.
    let mut b_blocks = Vec::with_capacity(b.len());
    for band in b.chunks(BLOCK * K) {
        for column in (0..K).step_by(BLOCK) {
            b_blocks.extend(band.chunks(K).flat_map(|row| &row[column..column + BLOCK]));
        }
    }
    let (inputs, weights) = (device.upload(&a)?, device.upload(&b_blocks)?);
    let outputs = device.allocate(M * N)?;

    // The same sizes, in elements.
    let (m, k, n) = (u32::try_from(M)?, u32::try_from(K / BLOCK)?, u32::try_from(N / BLOCK)?);
    let matrix = |memory, y_size, x_size| Transfer {
        memory,
        y_size,
        x_size,
        x_stride: x_size,
        ..Transfer::default()
    };
    let mut queue = CommandQueue::new(device);
    queue.load(&inputs, matrix(MemoryType::Inp, m, k))?;
    queue.load(&weights, matrix(MemoryType::Wgt, n, k))?;

    // The compute unit clears the sums while the load unit works, and then waits for it.
    let first = Kernel::new([MicroOp::default()]);
    let every_sum = [Loop::ONCE, Loop { extent: m * n, dst: 1, src: 1, wgt: 0 }];
    queue.compute(&first, every_sum, Step::Reset)?;
    queue.order(Unit::Load, Unit::Compute)?;

    // One micro-op for each element of a row of C, so that neighbouring steps write different sums.
    let row = Kernel::new((0..n).map(|column| MicroOp {
        dst: SramIndex(column),
        src: SramIndex(0),
        wgt: SramIndex(column * k),
    }));
    let rows = Loop { extent: m, dst: n, src: k, wgt: 0 };
    let depth = Loop { extent: k, dst: 0, src: 1, wgt: 1 };
    queue.compute(&row, [rows, depth], Step::Gemm)?;
    queue.compute(&first, every_sum, Step::AluImmediate(AluOp::Shr, 8))?;

    // A store keeps the low 8 bits of each sum.
    queue.order(Unit::Compute, Unit::Store)?;
    queue.store(&outputs, matrix(MemoryType::Out, m, n))?;
    let completion = queue.synchronize()?;

    let value = |byte: &u8| i32::from(byte.cast_signed());
    let dot = |x: &[u8], y: &[u8]| x.iter().zip(y).map(|(x, y)| value(x) * value(y)).sum::<i32>();
    let expected = a.chunks(K).flat_map(|x| b.chunks(K).map(|y| (dot(x, y) >> 8).to_le_bytes()[0]));
    assert_eq!(outputs.to_vec()?, expected.collect::<Vec<u8>>());
    println!("{M} x {K} x {N}: right, in {} cycles", completion.cycles.unwrap_or(0));
    Ok(())
}

#[test]
fn the_product_is_right() {
    main().unwrap();
}
