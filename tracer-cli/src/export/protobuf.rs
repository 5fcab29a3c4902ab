//! Protobuf messages without `protoc`.

/// Declares messages, with each field as `number => name: type as kind`, and any options in parentheses.
macro_rules! messages {
    ($($message:ident { $($tag:literal => $field:ident: $type:ty as $($kind:ident)+ $(($($option:tt)+))?,)* })*) => {$(
        #[derive(prost::Message)]
        pub struct $message {
            $(#[prost($($kind,)+ $($($option)+,)? tag = $tag)] pub $field: $type,)*
        }
    )*};
}
pub(super) use messages;
