//! Packet framing: a length that counts itself, a header of six words, and a payload.

use tokio_util::bytes::BytesMut;
use tokio_util::codec::Decoder;

use super::RpcError;
use super::xdr::{Decode, DecodeError, Encode, Truncated};

pub const REMOTE_PROGRAM: u32 = 0x2000_8086;
pub const KEEPALIVE_PROGRAM: u32 = 0x6b65_6570;
const PROTOCOL_VERSION: u32 = 1;
/// Includes the length word.
const HEADER_BYTES: usize = 28;
/// Twice libvirt's limit for a string, and more than its longest list of domains.
const MAX_PACKET_BYTES: usize = 8 << 20;
const MAX_ERROR_MESSAGE_BYTES: usize = 2048;

pub mod kind {
    pub const CALL: u32 = 0;
    pub const REPLY: u32 = 1;
    pub const MESSAGE: u32 = 2;
    pub const STREAM: u32 = 3;
}

pub mod status {
    pub const OK: u32 = 0;
    pub const ERROR: u32 = 1;
    pub const CONTINUE: u32 = 2;
}

/// Only tests can print it, because the payload of an upload contains user data.
#[derive(Clone)]
#[cfg_attr(test, derive(Debug, PartialEq))]
pub struct Packet {
    pub program: u32,
    pub procedure: u32,
    pub kind: u32,
    pub serial: u32,
    pub status: u32,
    pub payload: Vec<u8>,
}

impl Packet {
    pub fn to_bytes(&self) -> Vec<u8> {
        let length = (HEADER_BYTES + self.payload.len()) as u32;
        let header = (self.program, PROTOCOL_VERSION, self.procedure, self.kind, self.serial, self.status);
        let mut bytes = (length, header).to_xdr();
        bytes.extend(&self.payload);
        bytes
    }

    /// Decodes a reply, or the error that it carries.
    pub fn decode_reply<T: Decode>(&self) -> Result<T, RpcError> {
        let input = &mut &self.payload[..];
        if self.status != status::ERROR {
            return Ok(T::decode(input)?);
        }
        let (code, _subsystem, message) = <(i32, i32, Option<Truncated<MAX_ERROR_MESSAGE_BYTES>>)>::decode(input)?;
        Err(RpcError::Remote { code, message: message.map_or_else(|| format!("libvirt error {code}"), |text| text.0) })
    }
}

impl From<std::io::Error> for RpcError {
    fn from(error: std::io::Error) -> RpcError {
        RpcError::Disconnected(error.to_string())
    }
}

pub struct PacketDecoder;

impl Decoder for PacketDecoder {
    type Item = Packet;
    type Error = RpcError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Packet>, RpcError> {
        let Some(length) = buffer.first_chunk().map(|word| u32::from_be_bytes(*word) as usize) else { return Ok(None) };
        if !(HEADER_BYTES..=MAX_PACKET_BYTES).contains(&length) {
            return Err(DecodeError::PacketLength(length).into());
        }
        if buffer.len() < length {
            return Ok(None);
        }
        let frame = buffer.split_to(length);
        let input = &mut &frame[4..];
        let (program, _version, procedure, kind, serial, status) = <(_, u32, _, _, _, _)>::decode(input)?;
        Ok(Some(Packet { program, procedure, kind, serial, status, payload: input.to_vec() }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::xdr::tests::create_seeded_config;
    use super::*;

    fn generate_packet() -> impl Strategy<Value = Packet> {
        any::<([u32; 5], Vec<u8>)>().prop_map(|([program, procedure, kind, serial, status], payload)| Packet {
            program,
            procedure,
            kind,
            serial,
            status,
            payload,
        })
    }

    #[test]
    fn length_out_of_range_is_rejected_before_the_payload_arrives() {
        let decode_length = |length: usize| PacketDecoder.decode(&mut BytesMut::from(&(length as u32).to_xdr()[..]));
        for length in [0, HEADER_BYTES - 1, MAX_PACKET_BYTES + 1, u32::MAX as usize] {
            assert_eq!(decode_length(length), Err(DecodeError::PacketLength(length).into()));
        }
        for length in [HEADER_BYTES, MAX_PACKET_BYTES] {
            assert_eq!(decode_length(length), Ok(None));
        }
    }

    proptest! {
        #![proptest_config(create_seeded_config())]

        #[test]
        fn packets_round_trip_for_any_read_size(
            packets in prop::collection::vec(generate_packet(), 0..8), read_size in 1..200usize
        ) {
            let stream: Vec<u8> = packets.iter().flat_map(Packet::to_bytes).collect();
            let (mut buffer, mut decoded) = (BytesMut::new(), Vec::new());
            for chunk in stream.chunks(read_size) {
                buffer.extend_from_slice(chunk);
                decoded.extend(std::iter::from_fn(|| PacketDecoder.decode(&mut buffer).unwrap()));
            }
            prop_assert_eq!(decoded, packets);
            prop_assert!(buffer.is_empty());
        }

        #[test]
        fn error_packet_never_decodes_as_success(packet in generate_packet()) {
            let packet = Packet { status: status::ERROR, ..packet };
            prop_assert!(packet.decode_reply::<()>().is_err());
        }
    }
}
