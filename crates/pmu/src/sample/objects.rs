//! Maps sampled data addresses to the caller's own types and fields.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use super::Sample;
use crate::Error;

/// The name under which accesses to a type's other bytes are listed.
const BETWEEN_FIELDS: &str = "(other)";

/// A type's name, size and fields. [`describe!`](crate::describe) makes one from a struct.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Type {
    name: String,
    size: u64,
    fields: Vec<(String, Range<u64>)>,
}

impl Type {
    /// A type with no fields yet.
    pub fn new(name: impl Into<String>, size: usize) -> Self {
        Self {
            name: name.into(),
            size: size as u64,
            fields: Vec::new(),
        }
    }

    /// Adds a field. Where fields overlap, the first one wins.
    #[must_use]
    pub fn field(mut self, name: impl Into<String>, offset: usize, size: usize) -> Self {
        self.fields.push((
            name.into(),
            offset as u64..offset.saturating_add(size) as u64,
        ));
        self
    }

    #[doc(hidden)]
    pub fn size_of_field<T, F>(_field: fn(&T) -> *const F) -> usize {
        size_of::<F>()
    }
}

/// Describes a struct and some of its fields as a [`Type`](crate::sample::Type): `describe!(Node { key, next })`.
#[macro_export]
macro_rules! describe {
    ($type:path { $($field:tt),* $(,)? }) => {
        $crate::sample::Type::new(stringify!($type), ::std::mem::size_of::<$type>())
            $(.field(
                stringify!($field),
                ::std::mem::offset_of!($type, $field),
                $crate::sample::Type::size_of_field(|value: &$type| &raw const value.$field),
            ))*
    };
}

/// A type that has been added to an [`Objects`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypeId(usize);

/// The samples that fell on one field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Accesses {
    /// How many.
    pub samples: u64,
    /// How many of them missed the first-level cache; `None` if none says.
    pub l1_misses: Option<u64>,
    timed: u64,
    latency: u64,
}

impl Accesses {
    /// The mean latency in cycles, of the samples that have one.
    pub fn mean_latency(&self) -> Option<f64> {
        (self.timed > 0).then(|| self.latency as f64 / self.timed as f64)
    }

    fn add(&mut self, sample: &Sample<'_>) {
        self.samples += 1;
        if let Some(hit) = sample.data_source.and_then(|source| source.hit_l1()) {
            *self.l1_misses.get_or_insert(0) += u64::from(!hit);
        }
        if let Some(latency @ 1..) = sample.weight {
            self.timed += 1;
            self.latency = self.latency.saturating_add(latency);
        }
    }
}

/// The caller's objects, and counts of sampled accesses by type and field. It prints as a table.
///
/// ```
/// use std::sync::atomic::{AtomicU64, Ordering};
/// use cpucache_pmu::sample::{Access, Body, Fields, Objects, Options, Recorder, Trigger};
/// use cpucache_pmu::{Scope, describe};
///
/// #[derive(Default)]
/// struct Account { deposits: AtomicU64, withdrawals: AtomicU64 }
/// let account = Account::default();
///
/// let mut objects = Objects::default();
/// let kind = objects.add_type(describe!(Account { deposits, withdrawals }));
/// objects.add(kind, &account)?;
///
/// let watch = [&account.deposits, &account.withdrawals]
///     .map(|field| Trigger::breakpoint(field.as_ptr() as u64, 8, Access::Write));
/// let options = Options { fields: Fields::ADDRESS, ..Options::default() };
/// let mut recorder = Recorder::open(&watch, &Scope::ThisThread, &options)?;
/// recorder.start()?;
/// for day in 0..30 {
///     let field = if day % 3 == 0 { &account.withdrawals } else { &account.deposits };
///     std::hint::black_box(field).store(day, Ordering::Relaxed);
/// }
/// recorder.stop()?;
///
/// recorder.drain(|entry| {
///     if let Body::Sample(sample) = entry.record.body {
///         objects.count(&sample);
///     }
/// })?;
/// let rows: Vec<_> = objects.accesses().map(|(kind, field, seen)| (kind, field, seen.samples)).collect();
/// assert_eq!(rows, [("Account", "deposits", 20), ("Account", "withdrawals", 10)]);
/// # Ok::<(), cpucache_pmu::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Objects {
    /// Each type, with the accesses to each field and lastly to the bytes between them.
    types: Vec<(Type, Vec<Accesses>)>,
    /// By first address: the end, and the type of the objects that fill the range.
    ranges: BTreeMap<u64, (u64, TypeId)>,
    elsewhere: Accesses,
}

impl Objects {
    /// Makes a type known.
    pub fn add_type(&mut self, description: Type) -> TypeId {
        let by_field = vec![Accesses::default(); description.fields.len() + 1];
        self.types.push((description, by_field));
        TypeId(self.types.len() - 1)
    }

    /// Registers one object, or a slice or array of them, where it lies now. Pass `&vector[..]`, not `&vector`.
    pub fn add<T: ?Sized>(&mut self, kind: TypeId, objects: &T) -> Result<(), Error> {
        let start = address_of(objects);
        self.add_range(kind, start..start + size_of_val(objects) as u64)
    }

    /// Registers the objects that fill a range of addresses, which may be another process's.
    pub fn add_range(&mut self, kind: TypeId, range: Range<u64>) -> Result<(), Error> {
        let Some((Type { name, size, .. }, _)) = self.types.get(kind.0) else {
            return Err(Error::Invalid(
                "the type was added to another set of objects".into(),
            ));
        };
        if range.is_empty() {
            return Ok(());
        }
        let length = range.end - range.start;
        if !length.is_multiple_of(*size) {
            return Err(Error::Invalid(format!(
                "{length} bytes are no whole number of `{name}`, which has {size}"
            )));
        }
        if self
            .ranges
            .range(..range.end)
            .next_back()
            .is_some_and(|(_, &(end, _))| end > range.start)
        {
            return Err(Error::Invalid(format!(
                "the `{name}` at {:#x} overlaps a registered object",
                range.start
            )));
        }
        self.ranges.insert(range.start, (range.end, kind));
        Ok(())
    }

    /// Forgets what was registered at this place, before it moves or is freed. Its counts stay.
    pub fn remove<T: ?Sized>(&mut self, objects: &T) {
        self.ranges.remove(&address_of(objects));
    }

    /// Adds a sample to the counts of the field that its data address lies in.
    pub fn count(&mut self, sample: &Sample<'_>) {
        let accesses = match sample.address.and_then(|address| self.locate(address)) {
            Some((kind, field)) => &mut self.types[kind.0].1[field],
            None => &mut self.elsewhere,
        };
        accesses.add(sample);
    }

    /// The type's name, the field's name and its accesses, for each field that was sampled.
    pub fn accesses(&self) -> impl Iterator<Item = (&str, &str, Accesses)> {
        self.types.iter().flat_map(|(kind, by_field)| {
            let names = kind
                .fields
                .iter()
                .map(|(name, _)| name.as_str())
                .chain([BETWEEN_FIELDS]);
            names
                .zip(by_field)
                .filter(|(_, seen)| seen.samples > 0)
                .map(|(field, seen)| (&*kind.name, field, *seen))
        })
    }

    /// The samples that fell on no registered object.
    pub fn elsewhere(&self) -> Accesses {
        self.elsewhere
    }

    fn locate(&self, address: u64) -> Option<(TypeId, usize)> {
        let (start, &(_, kind)) = self
            .ranges
            .range(..=address)
            .next_back()
            .filter(|(_, (end, _))| address < *end)?;
        let Type { size, fields, .. } = &self.types[kind.0].0;
        let offset = (address - start) % size;
        Some((
            kind,
            fields
                .iter()
                .position(|(_, bytes)| bytes.contains(&offset))
                .unwrap_or(fields.len()),
        ))
    }
}

impl fmt::Display for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use cpucache_text::{Table, decimal, grouped};

        let mut table = Table::new(2, ["type", "field", "samples", "L1 misses", "mean latency"]);
        let elsewhere =
            (self.elsewhere.samples > 0).then_some(("(unregistered)", "", self.elsewhere));
        for (kind, field, seen) in self.accesses().chain(elsewhere) {
            let latency = seen.mean_latency().map(|cycles| decimal(cycles, 1));
            let names = [kind, field].map(|name| Some(name.to_owned()));
            table.push(names.into_iter().chain([
                Some(grouped(seen.samples)),
                seen.l1_misses.map(grouped),
                latency,
            ]));
        }
        table.fmt(f)
    }
}

fn address_of<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).cast::<u8>() as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::DataSource;

    #[repr(C)]
    struct Node {
        key: u32,
        next: u64,
    }

    #[test]
    fn every_byte_of_an_array_goes_to_its_field() {
        let nodes = [Node { key: 1, next: 2 }, Node { key: 3, next: 4 }];
        let mut objects = Objects::default();
        let kind = objects.add_type(describe!(Node { key, next }));
        objects.add(kind, &nodes).unwrap();
        let start = address_of(&nodes);
        for address in start - 1..start + 33 {
            let source = Some(DataSource(if address % 2 == 0 { 0x142 } else { 0x242 }));
            objects.count(&Sample {
                address: Some(address),
                weight: Some(10),
                data_source: source,
                ..Sample::default()
            });
        }
        let table = "\
type            field    samples  L1 misses  mean latency
Node            key            8          4          10.0
Node            next          16          8          10.0
Node            (other)        8          4          10.0
(unregistered)                 2          1          10.0
";
        assert_eq!(objects.to_string(), table);
    }

    #[test]
    fn overlaps_and_wrong_sizes_are_refused_until_the_object_is_removed() {
        let nodes = [Node { key: 1, next: 2 }, Node { key: 3, next: 4 }];
        let mut objects = Objects::default();
        let kind = objects.add_type(describe!(Node { key }));
        let empty = objects.add_type(Type::new("Empty", 0));
        assert!(
            objects
                .add(kind, &nodes[0].next)
                .unwrap_err()
                .to_string()
                .contains("no whole number")
        );
        assert!(objects.add(empty, &nodes).is_err());
        objects.add(kind, &nodes).unwrap();
        assert!(
            objects
                .add(kind, &nodes[1])
                .unwrap_err()
                .to_string()
                .contains("overlaps")
        );
        objects.remove(&nodes);
        objects.add(kind, &nodes[1]).unwrap();
        objects.add(kind, &nodes[0]).unwrap();
    }
}
