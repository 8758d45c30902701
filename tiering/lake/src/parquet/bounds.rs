//! A file's statistics, as Iceberg spells them.

use parquet::basic::ConvertedType;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::statistics::Statistics;
use sakia_schema::twos_complement;

use super::schema::unscaled;

/// Of a text's bound. Longer ones are cut short, which is Iceberg's default too.
pub(super) const BOUND_BYTES_MAX: usize = 16;
/// Each costs every manifest some bytes for each file.
const COLUMNS_MAX: usize = 64;

pub(crate) struct Summary {
    pub id: i32,
    pub nulls: Option<u64>,
    pub nans: Option<u64>,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

/// What a bound is compared by.
#[derive(PartialEq, PartialOrd)]
enum Order {
    Integer(i128),
    Float(f64),
    Bytes,
}

/// Of the first columns that have one cell for each record.
pub(super) fn summaries(groups: &[RowGroupMetaData]) -> Vec<Summary> {
    let columns = groups.first().map_or(&[][..], RowGroupMetaData::columns).iter().enumerate();
    let columns = columns.filter(|(_, it)| it.column_descr().max_rep_level() == 0).take(COLUMNS_MAX);
    let summary = |(at, first): (usize, &ColumnChunkMetaData)| {
        let chunks = || groups.iter().map(|group| group.column(at));
        let has_values = |it: &&ColumnChunkMetaData| {
            it.statistics().and_then(Statistics::null_count_opt) != Some(it.num_values().unsigned_abs())
        };
        let extreme = |is_upper: bool| {
            let bounds: Vec<_> = chunks().filter(has_values).map(|it| bound(it, is_upper)).collect::<Option<_>>()?;
            Some(bounds.into_iter().reduce(|one, other| if (one > other) == is_upper { one } else { other })?.1)
        };
        Summary {
            id: first.column_descr().self_type().get_basic_info().id(),
            nulls: chunks().map(|it| it.statistics()?.null_count_opt()).sum(),
            nans: chunks().map(|it| it.statistics()?.nan_count_opt()).sum(),
            lower: extreme(false),
            upper: extreme(true),
        }
    };
    columns.map(summary).collect()
}

fn bound(chunk: &ColumnChunkMetaData, is_upper: bool) -> Option<(Order, Vec<u8>)> {
    let statistics = chunk.statistics()?;
    let bytes = if is_upper { statistics.max_bytes_opt() } else { statistics.min_bytes_opt() }?;
    let order = match statistics {
        Statistics::Int32(_) => Order::Integer(i32::from_le_bytes(bytes.try_into().ok()?).into()),
        Statistics::Int64(_) => Order::Integer(i64::from_le_bytes(bytes.try_into().ok()?).into()),
        Statistics::FixedLenByteArray(_) => Order::Integer(unscaled(bytes)),
        Statistics::Float(_) => Order::Float(f32::from_le_bytes(bytes.try_into().ok()?).into()),
        Statistics::Double(_) => Order::Float(f64::from_le_bytes(bytes.try_into().ok()?)),
        _ => Order::Bytes,
    };
    match order {
        Order::Integer(number) if chunk.column_descr().converted_type() == ConvertedType::DECIMAL => {
            Some((order, twos_complement(number, None)))
        }
        Order::Float(number) if number.is_nan() => None,
        // An upper bound that cannot be rounded up is left whole.
        _ => (bytes.len() <= BOUND_BYTES_MAX).then(|| (order, bytes.to_vec())),
    }
}
