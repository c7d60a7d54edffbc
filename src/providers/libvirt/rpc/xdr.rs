//! XDR (RFC 4506) for the types that the client sends and receives.

use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DecodeError {
    #[error("a value needs {required} bytes, but {remaining} remain")]
    Truncated { required: usize, remaining: usize },
    #[error("packet length {0} is out of range")]
    PacketLength(usize),
}

pub trait Encode {
    fn encode(&self, output: &mut Vec<u8>);

    fn to_xdr(&self) -> Vec<u8> {
        let mut output = Vec::new();
        self.encode(&mut output);
        output
    }
}

pub trait Decode: Sized {
    /// Reads one value and advances `input` past it. No length in the input is allocated before it is checked.
    fn decode(input: &mut &[u8]) -> Result<Self, DecodeError>;
}

fn take_bytes<'a>(input: &mut &'a [u8], required: usize) -> Result<&'a [u8], DecodeError> {
    let remaining = input.len();
    input.split_off(..required).ok_or(DecodeError::Truncated { required, remaining })
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], DecodeError> {
    take_bytes(input, N).map(|bytes| std::array::from_fn(|index| bytes[index]))
}

macro_rules! impl_xdr_for_integers {
    ($($integer:ty),+) => {$(
        impl Encode for $integer {
            fn encode(&self, output: &mut Vec<u8>) {
                output.extend(self.to_be_bytes());
            }
        }

        impl Decode for $integer {
            fn decode(input: &mut &[u8]) -> Result<Self, DecodeError> {
                take_array(input).map(Self::from_be_bytes)
            }
        }
    )+};
}

impl_xdr_for_integers!(u32, i32, u64);

/// A tuple is an XDR structure.
macro_rules! impl_xdr_for_tuples {
    ($(($($field:ident $index:tt),+))+) => {$(
        impl<$($field: Encode),+> Encode for ($($field,)+) {
            fn encode(&self, output: &mut Vec<u8>) {
                $(self.$index.encode(output);)+
            }
        }

        impl<$($field: Decode),+> Decode for ($($field,)+) {
            fn decode(input: &mut &[u8]) -> Result<Self, DecodeError> {
                Ok(($($field::decode(input)?,)+))
            }
        }
    )+};
}

impl_xdr_for_tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4, F 5));

impl Encode for () {
    fn encode(&self, _: &mut Vec<u8>) {}
}

impl Decode for () {
    fn decode(_: &mut &[u8]) -> Result<(), DecodeError> {
        Ok(())
    }
}

impl Decode for bool {
    fn decode(input: &mut &[u8]) -> Result<bool, DecodeError> {
        Ok(u32::decode(input)? != 0)
    }
}

impl Encode for Uuid {
    fn encode(&self, output: &mut Vec<u8>) {
        output.extend(self.as_bytes());
    }
}

impl Decode for Uuid {
    fn decode(input: &mut &[u8]) -> Result<Uuid, DecodeError> {
        take_array(input).map(Uuid::from_bytes)
    }
}

impl Encode for str {
    fn encode(&self, output: &mut Vec<u8>) {
        (self.len() as u32).encode(output);
        output.extend(self.as_bytes());
        output.extend(std::iter::repeat_n(0, self.len().next_multiple_of(4) - self.len()));
    }
}

impl Decode for String {
    /// The conversion is lossy, so that one domain whose name is not UTF-8 does not fail a list.
    fn decode(input: &mut &[u8]) -> Result<String, DecodeError> {
        let length = u32::decode(input)? as usize;
        let bytes = take_bytes(input, length)?;
        take_bytes(input, length.next_multiple_of(4) - length)?;
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}

/// A string that is truncated to `MAX_BYTES`, for text that outlives its packet.
pub struct Truncated<const MAX_BYTES: usize>(pub String);

impl<const MAX_BYTES: usize> Decode for Truncated<MAX_BYTES> {
    fn decode(input: &mut &[u8]) -> Result<Self, DecodeError> {
        let text = String::decode(input)?;
        Ok(Truncated(text[..text.floor_char_boundary(MAX_BYTES)].to_owned()))
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self, output: &mut Vec<u8>) {
        T::encode(self, output);
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, output: &mut Vec<u8>) {
        u32::from(self.is_some()).encode(output);
        if let Some(value) = self {
            value.encode(output);
        }
    }
}

impl<T: Decode> Decode for Option<T> {
    fn decode(input: &mut &[u8]) -> Result<Option<T>, DecodeError> {
        bool::decode(input)?.then(|| T::decode(input)).transpose()
    }
}

impl<T: Decode> Decode for Vec<T> {
    fn decode(input: &mut &[u8]) -> Result<Vec<T>, DecodeError> {
        (0..u32::decode(input)?).map(|_| T::decode(input)).collect()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Uses a fixed seed, unless `PROPTEST_RNG_SEED` sets another.
    pub fn create_seeded_config() -> ProptestConfig {
        let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
        let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
        ProptestConfig { rng_seed, ..config }
    }

    type Sample = (i32, String, Option<String>, Uuid, u64, u32);

    #[test]
    fn encoding_matches_rfc_4506() {
        let expected = b"\xff\xff\xff\xfe\0\0\0\x05hello\0\0\0\0\0\0\x01\0\0\0\x04four\0\0\0\0";
        assert_eq!((-2i32, "hello", Some("four"), None::<&str>).to_xdr(), expected);
    }

    #[test]
    fn oversized_lengths_are_rejected_without_allocation() {
        let input = (u32::MAX, 0u32).to_xdr();
        let expected = DecodeError::Truncated { required: u32::MAX as usize, remaining: 4 };
        assert_eq!(String::decode(&mut &input[..]), Err(expected));
        assert_eq!(Vec::<u32>::decode(&mut &input[..]), Err(DecodeError::Truncated { required: 4, remaining: 0 }));
    }

    proptest! {
        #![proptest_config(create_seeded_config())]

        #[test]
        fn values_round_trip_and_every_truncation_fails(
            (code, text, optional, uuid, size, flags) in any::<(i32, String, Option<String>, u128, u64, u32)>()
        ) {
            let uuid = Uuid::from_u128(uuid);
            let encoded = (code, &*text, optional.as_deref(), uuid, size, flags).to_xdr();
            let mut input = &encoded[..];
            prop_assert_eq!(Sample::decode(&mut input), Ok((code, text, optional, uuid, size, flags)));
            prop_assert!(input.is_empty());
            for length in 0..encoded.len() {
                prop_assert!(Sample::decode(&mut &encoded[..length]).is_err());
            }
        }

        #[test]
        fn arbitrary_input_decodes_to_no_more_items_than_it_has_words(
            words in prop::collection::vec(prop_oneof![4 => 0..6u32, 1 => any::<u32>()], 0..64)
        ) {
            let encoded: Vec<u8> = words.iter().flat_map(|word| word.to_be_bytes()).collect();
            let mut input = &encoded[..];
            if let Ok(items) = Vec::<(Option<String>, i32)>::decode(&mut input) {
                prop_assert!(2 * items.len() < words.len());
                prop_assert_eq!(input.len() % 4, 0);
            }
        }
    }
}
