//! Measures, cuts and changes values of bytes, with the names that do the same for texts.

use arrow::array::ArrayRef;
use viewmill_change::{Code, Result};

use super::columns::{Writer, write3};
use super::composing::{self, join_two};
use super::cutting::{at_least_zero, bit_length, octet_length, places};
use super::searching::find;
use crate::catalog::arguments::Arguments;
use crate::catalog::function::{Function, Kind::*};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("__concat", &[Bytes, Bytes], Bytes, join_two),
    Function::new("length", &[Bytes], Int4, octet_length).never_fails().doc("The number of bytes."),
    Function::new("octet_length", &[Bytes], Int4, octet_length)
        .never_fails()
        .doc("The number of bytes."),
    Function::new("bit_length", &[Bytes], Int4, bit_length).doc("The number of bits."),
    Function::new("substring", &[Bytes, Int8], Bytes, |call| call.map2(tail))
        .never_fails()
        .doc("The bytes from a position on, or so many of them."),
    Function::new("substring", &[Bytes, Int8, Int8], Bytes, |call| call.map3(substring)),
    Function::new("substr", &[Bytes, Int8], Bytes, |call| call.map2(tail))
        .never_fails()
        .doc("The same as `substring`."),
    Function::new("substr", &[Bytes, Int8, Int8], Bytes, |call| call.map3(substring)),
    Function::new("strpos", &[Bytes, Bytes], Int4, |call| call.map2(strpos))
        .never_fails()
        .doc("The position at which the second value first occurs in the first, or 0."),
    Function::new("overlay", &[Bytes, Bytes, Int8], Bytes, overlay)
        .doc("The first value with the second written over it from a position on."),
    Function::new("overlay", &[Bytes, Bytes, Int8, Int8], Bytes, overlay),
    Function::new("btrim", &[Bytes, Bytes], Bytes, |call| call.map2(btrim))
        .never_fails()
        .doc("The value without any of the given bytes at either end."),
    Function::new("ltrim", &[Bytes, Bytes], Bytes, |call| call.map2(ltrim))
        .never_fails()
        .doc("The value without any of the given bytes at its start."),
    Function::new("rtrim", &[Bytes, Bytes], Bytes, |call| call.map2(rtrim))
        .never_fails()
        .doc("The value without any of the given bytes at its end."),
    Function::new("get_byte", &[Bytes, Int8], Int4, |call| call.map2(get_byte))
        .doc("The byte at an index, counted from 0."),
    Function::new("get_bit", &[Bytes, Int8], Int4, |call| call.map2(get_bit))
        .doc("The bit at an index, counted from the lowest bit of the first byte."),
    Function::new("set_bit", &[Bytes, Int8, Int8], Bytes, |call| call.map3(set_bit))
        .doc("The value with that bit set to 0 or 1."),
    Function::new("bit_count", &[Bytes], Int8, |call| {
        call.map1(|bytes: &[u8]| {
            Ok(bytes.iter().map(|byte| i64::from(byte.count_ones())).sum::<i64>())
        })
    })
    .never_fails()
    .doc("The number of bits that are 1."),
    Function::new("set_byte", &[Bytes, Int8, Int8], Bytes, |call| write3(call, set_byte))
        .doc("The value with another byte at an index, counted from 0."),
];

fn tail(bytes: &[u8], start: i64) -> Result<&[u8]> {
    Ok(&bytes[at_least_zero(start).saturating_sub(1).min(bytes.len())..])
}

fn substring(bytes: &[u8], start: i64, count: i64) -> Result<&[u8]> {
    let places = places(start, count)?;
    Ok(&bytes[places.start.min(bytes.len())..places.end.min(bytes.len())])
}

fn strpos(bytes: &[u8], sought: &[u8]) -> Result<i32> {
    Ok(find(bytes, sought).map_or(0, |at| at + 1) as i32)
}

fn overlay(call: &Arguments) -> Result<ArrayRef> {
    composing::overlay::<&[u8]>(call, <[u8]>::len, |bytes, count| count.min(bytes.len()))
}

fn btrim<'a>(bytes: &'a [u8], unwanted: &[u8]) -> Result<&'a [u8]> {
    rtrim(ltrim(bytes, unwanted)?, unwanted)
}

fn ltrim<'a>(bytes: &'a [u8], unwanted: &[u8]) -> Result<&'a [u8]> {
    let start = bytes.iter().position(|byte| !unwanted.contains(byte));
    Ok(&bytes[start.unwrap_or(bytes.len())..])
}

fn rtrim<'a>(bytes: &'a [u8], unwanted: &[u8]) -> Result<&'a [u8]> {
    let last = bytes.iter().rposition(|byte| !unwanted.contains(byte));
    Ok(&bytes[..last.map_or(0, |last| last + 1)])
}

fn checked_index(bytes: &[u8], index: i64) -> Result<usize> {
    match usize::try_from(index) {
        Ok(at) if at < bytes.len() => Ok(at),
        _ => {
            let message = format!("index {index} is outside a value of {} bytes", bytes.len());
            Err(Code::BadSubscript.error(message))
        }
    }
}

fn get_byte(bytes: &[u8], index: i64) -> Result<i32> {
    Ok(bytes[checked_index(bytes, index)?].into())
}

fn set_byte(bytes: &[u8], index: i64, byte: i64, out: &mut Writer) -> Result<()> {
    let at = checked_index(bytes, index)?;
    out.push(bytes)?;
    out.current()[at] = byte as u8;
    Ok(())
}

fn get_bit(bytes: &[u8], index: i64) -> Result<i32> {
    if !(0..8 * bytes.len() as i64).contains(&index) {
        return Err(
            Code::BadSubscript.error(format!("there is no bit {index} in {} bytes", bytes.len()))
        );
    }
    Ok(i32::from(bytes[index as usize / 8] >> (index % 8) & 1))
}

fn set_bit(bytes: &[u8], index: i64, bit: i64) -> Result<Vec<u8>> {
    let differs = i64::from(get_bit(bytes, index)?) != bit;
    if !matches!(bit, 0 | 1) {
        return Err(Code::BadOption.error("a bit must be 0 or 1"));
    }
    let mut bytes = bytes.to_vec();
    bytes[index as usize / 8] ^= u8::from(differs) << (index % 8);
    Ok(bytes)
}
