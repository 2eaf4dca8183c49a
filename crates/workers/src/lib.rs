//! A controller and workers that drive many VTA devices.
