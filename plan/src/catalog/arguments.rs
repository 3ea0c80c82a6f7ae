//! What a kernel is given, and the means to write one as a plain function of one row's values.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, LargeBinaryArray, ListArray,
    PrimitiveArray, StringArray, UInt32Array, make_array,
};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::take;
use arrow::datatypes::{
    DataType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use viewmill_change::json::Json;
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Result};

use crate::running::check_watch;

/// The most bytes of text in one column of a batch, which Arrow's offsets set.
const MAX_COLUMN_BYTES: usize = i32::MAX as usize;
/// The most rows that a kernel takes between two looks at its statement's watch.
const MAX_STRIDE_ROWS: usize = 1024;
/// About the most bytes of text, or elements of arrays, in those rows.
const MAX_STRIDE_LENGTH: usize = 64 << 10;

/// The arguments of one call for a batch of rows, already of the types that its signature asks for.
pub struct Arguments<'a> {
    /// Each has one value for each row, or one value in all if it is a constant.
    pub values: &'a [ArrayRef],
    pub rows: usize,
    /// The type that the result must have.
    pub returns: &'a DataType,
    /// The name of the function.
    pub name: &'a str,
    /// The session's, for a function that asks for it. For any other it is UTC.
    pub zone: Zone,
}

impl<'a> Arguments<'a> {
    /// Argument `at` with one value for each row.
    pub fn array(&self, at: usize) -> Result<ArrayRef> {
        spread(&self.values[at], self.rows)
    }

    /// All the arguments, each with one value for each row.
    pub fn arrays(&self) -> Result<Vec<ArrayRef>> {
        (0..self.values.len()).map(|at| self.array(at)).collect()
    }

    /// Argument `at`, to be read row by row.
    pub fn column<T: Input<'a>>(&self, at: usize) -> Column<'a, T> {
        let array = &self.values[at];
        Column { values: T::open(array), nulls: array.nulls(), step: usize::from(array.len() > 1) }
    }

    /// Reads argument `at` by its row, or gives `usual` if the call has no such argument.
    pub fn optional<T: Input<'a> + Copy>(
        &self,
        at: usize,
        usual: T,
    ) -> impl Fn(usize) -> Option<T> + use<'a, T> {
        let column = (at < self.values.len()).then(|| self.column::<T>(at));
        move |row| column.as_ref().map_or(Some(usual), |column| column.get(row))
    }

    /// The rows in short runs, with an error in the place of the next once the statement is to stop.
    pub(crate) fn strides(&self) -> impl Iterator<Item = Result<Range<usize>>> + use<> {
        let rows = self.rows;
        let row_length: usize = self.values.iter().map(mean_length).sum();
        let stride = (MAX_STRIDE_LENGTH / row_length.max(1)).clamp(1, MAX_STRIDE_ROWS);
        let starts = (0..rows).step_by(stride);
        starts.map(move |start| check_watch().map(|()| start..rows.min(start + stride)))
    }

    /// The result, from what `value` gives for each row. None is NULL.
    pub fn each<R: Output>(
        &self,
        mut value: impl FnMut(usize) -> Result<Option<R>>,
    ) -> Result<ArrayRef> {
        let mut results = Vec::with_capacity(self.rows);
        let mut bytes = 0;
        for stride in self.strides() {
            for row in stride? {
                let result = value(row)?;
                bytes += result.as_ref().map_or(0, R::bytes);
                if bytes > MAX_COLUMN_BYTES {
                    let message =
                        format!("{}: the results of one batch have over 2 GiB", self.name);
                    return Err(Code::Limit.error(message));
                }
                results.push(result);
            }
        }
        R::array(results, self.returns)
    }

    /// Applies `function` to each row, and gives NULL where the argument is NULL.
    pub fn map1<A: Input<'a>, R: Output>(
        &self,
        mut function: impl FnMut(A) -> Result<R>,
    ) -> Result<ArrayRef> {
        let a = self.column::<A>(0);
        self.each(|row| a.get(row).map(&mut function).transpose())
    }

    /// Likewise for the first two arguments.
    pub fn map2<A: Input<'a>, B: Input<'a>, R: Output>(
        &self,
        mut function: impl FnMut(A, B) -> Result<R>,
    ) -> Result<ArrayRef> {
        let a = self.column::<A>(0);
        let b = self.column::<B>(1);
        self.each(|row| match (a.get(row), b.get(row)) {
            (Some(a), Some(b)) => function(a, b).map(Some),
            _ => Ok(None),
        })
    }

    /// Likewise for the first three.
    pub fn map3<A: Input<'a>, B: Input<'a>, C: Input<'a>, R: Output>(
        &self,
        mut function: impl FnMut(A, B, C) -> Result<R>,
    ) -> Result<ArrayRef> {
        let a = self.column::<A>(0);
        let b = self.column::<B>(1);
        let c = self.column::<C>(2);
        self.each(|row| match (a.get(row), b.get(row), c.get(row)) {
            (Some(a), Some(b), Some(c)) => function(a, b, c).map(Some),
            _ => Ok(None),
        })
    }
}

/// The mean length of the texts, bytes or arrays in `values`. Any other value has none.
fn mean_length(values: &ArrayRef) -> usize {
    let offsets = match values.data_type() {
        DataType::Utf8 => values.as_string::<i32>().value_offsets(),
        DataType::Binary => values.as_binary::<i32>().value_offsets(),
        DataType::List(_) => values.as_list::<i32>().value_offsets(),
        DataType::LargeBinary => {
            return viewmill_change::column_bytes(values, 0..values.len()) / values.len().max(1);
        }
        _ => return 0,
    };
    (offsets[values.len()] - offsets[0]) as usize / values.len().max(1)
}

/// `values` with one value for each of `rows`, if it is a constant.
pub fn spread(values: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    if values.len() == rows {
        return Ok(values.clone());
    }
    Ok(take(values, &UInt32Array::from_value(0, rows), None)?)
}

/// One argument, whose values are read as `T`.
pub struct Column<'a, T: Input<'a>> {
    values: T::Values,
    nulls: Option<&'a NullBuffer>,
    /// Zero for a constant, so that every row reads its one value.
    step: usize,
}

impl<'a, T: Input<'a>> Column<'a, T> {
    /// The value in `row`. None is NULL.
    #[inline]
    pub fn get(&self, row: usize) -> Option<T> {
        let at = row * self.step;
        match self.nulls {
            Some(nulls) if nulls.is_null(at) => None,
            _ => Some(T::read(&self.values, at)),
        }
    }
}

/// A Rust type that an argument can be read as. A date is an `i32` of days since 1970, a time or a
/// timestamp an `i64` of microseconds, a decimal an `i128` of its digits, and an array an `ArrayRef`.
pub trait Input<'a>: Sized {
    type Values;
    fn open(array: &'a ArrayRef) -> Self::Values;
    fn read(values: &Self::Values, at: usize) -> Self;
}

/// A Rust type that a result can be made of.
pub trait Output: Sized {
    fn array(values: Vec<Option<Self>>, data_type: &DataType) -> Result<ArrayRef>;

    /// The length of a text or of bytes.
    fn bytes(&self) -> usize {
        0
    }
}

macro_rules! primitives {
    ($($native:ty: $arrow:ty),*) => {$(
        impl<'a> Input<'a> for $native {
            type Values = ScalarBuffer<$native>;

            fn open(array: &'a ArrayRef) -> Self::Values {
                let data = array.to_data();
                ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
            }

            #[inline]
            fn read(values: &Self::Values, at: usize) -> Self {
                values[at]
            }
        }

        impl Output for $native {
            fn array(values: Vec<Option<Self>>, data_type: &DataType) -> Result<ArrayRef> {
                let data = PrimitiveArray::<$arrow>::from_iter(values).into_data();
                Ok(make_array(data.into_builder().data_type(data_type.clone()).build()?))
            }
        }
    )*};
}

primitives!(
    i16: Int16Type,
    i32: Int32Type,
    i64: Int64Type,
    i128: Decimal128Type,
    f32: Float32Type,
    f64: Float64Type,
    IntervalMonthDayNano: IntervalMonthDayNanoType
);

macro_rules! inputs {
    ($lifetime:lifetime; $($native:ty: $array:ty = $open:expr),*) => {$(
        impl<$lifetime> Input<$lifetime> for $native {
            type Values = &$lifetime $array;

            fn open(array: &$lifetime ArrayRef) -> Self::Values {
                $open(array)
            }

            #[inline]
            fn read(values: &Self::Values, at: usize) -> Self {
                values.value(at)
            }
        }
    )*};
}

inputs!(
    'a;
    bool: BooleanArray = AsArray::as_boolean,
    &'a str: StringArray = AsArray::as_string::<i32>,
    &'a [u8]: BinaryArray = AsArray::as_binary::<i32>,
    ArrayRef: ListArray = AsArray::as_list::<i32>
);

impl<'a> Input<'a> for Json<'a> {
    type Values = &'a LargeBinaryArray;

    fn open(array: &'a ArrayRef) -> Self::Values {
        array.as_binary()
    }

    #[inline]
    fn read(values: &Self::Values, at: usize) -> Self {
        Json::from_bytes(values.value(at))
    }
}

/// The elements of an array of texts. None is NULL.
#[derive(Clone)]
pub struct Texts<'a> {
    all: &'a StringArray,
    own: Range<usize>,
}

impl<'a> Iterator for Texts<'a> {
    type Item = Option<&'a str>;

    fn next(&mut self) -> Option<Self::Item> {
        self.own.next().map(|at| self.all.is_valid(at).then(|| self.all.value(at)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.own.size_hint()
    }
}

impl ExactSizeIterator for Texts<'_> {}

impl<'a> Input<'a> for Texts<'a> {
    type Values = (&'a [i32], &'a StringArray);

    fn open(array: &'a ArrayRef) -> Self::Values {
        let lists = array.as_list::<i32>();
        (lists.value_offsets(), lists.values().as_string())
    }

    fn read((offsets, all): &Self::Values, at: usize) -> Self {
        Self { all, own: offsets[at] as usize..offsets[at + 1] as usize }
    }
}

macro_rules! strings {
    ($($native:ty: $array:ty),*) => {$(
        impl Output for $native {
            fn array(values: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
                Ok(Arc::new(<$array>::from_iter(values)))
            }

            fn bytes(&self) -> usize {
                self.len()
            }
        }
    )*};
}

strings!(
    &str: StringArray,
    String: StringArray,
    std::borrow::Cow<'_, str>: StringArray,
    &[u8]: BinaryArray,
    Vec<u8>: BinaryArray
);

impl Output for bool {
    fn array(values: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanArray::from(values)))
    }
}

/// A function that can give NULL for values that are not NULL returns an `Option`.
impl<T: Output> Output for Option<T> {
    fn array(values: Vec<Option<Self>>, data_type: &DataType) -> Result<ArrayRef> {
        T::array(values.into_iter().map(Option::flatten).collect(), data_type)
    }

    fn bytes(&self) -> usize {
        self.as_ref().map_or(0, T::bytes)
    }
}

/// An array of texts.
impl Output for Vec<Option<String>> {
    fn array(values: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        let mut lists = arrow::array::ListBuilder::new(arrow::array::StringBuilder::new());
        for list in values {
            lists.append_option(list);
        }
        Ok(Arc::new(lists.finish()))
    }

    fn bytes(&self) -> usize {
        self.iter().flatten().map(String::len).sum()
    }
}
