//! The formats `raw` and `text`: a payload or key as it is, and typed values as Java prints them.

use crate::codec::interface::{Codec, Context, Encoded};

pub struct Raw;

impl Codec for Raw {
    fn encode_payload<'a>(
        &self,
        payload: &'a [u8],
        _: &mut Context<'_>,
        _: &'a mut Vec<u8>,
    ) -> Encoded<'a> {
        Ok(payload)
    }
}
