//! Makes traces from other forms.

pub mod stream;
