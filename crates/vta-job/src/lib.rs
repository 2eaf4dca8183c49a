//! VTA job files: loading, relocating, running, recording and importing.
