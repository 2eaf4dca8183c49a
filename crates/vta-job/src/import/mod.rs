//! Other tools' files as jobs.

mod address_table;
pub(crate) mod dump;
pub(crate) mod onera;

pub use address_table::AddressTable;
