//! Shards int8 networks over a mesh of VTA devices.
