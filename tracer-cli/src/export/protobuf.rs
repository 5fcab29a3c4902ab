//! Protobuf messages without `protoc`.

/// Declares messages, with each field as `number => name: type as kind`.
macro_rules! messages {
    ($($message:ident { $($tag:literal => $field:ident: $type:ty as $($kind:ident)+,)* })*) => {$(
        #[derive(prost::Message)]
        pub struct $message {
            $(#[prost($($kind,)+ tag = $tag)] pub $field: $type,)*
        }
    )*};
}
pub(super) use messages;
