//! Makes traces from other forms.

pub mod ctf;
pub mod stream;
