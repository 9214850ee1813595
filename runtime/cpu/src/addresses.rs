//! Lets the tasks of one job share raw addresses, and nothing else that is not `Sync`.

/// Raw addresses, with plain data beside them.
///
/// # Safety
/// But for its raw pointers, the type must be `Send` and `Sync`, and no safe function may read or
/// write through them.
pub unsafe trait RawAddresses: Copy {}

// SAFETY: a raw pointer does nothing by itself; whoever goes through it says why that is safe.
unsafe impl<T> RawAddresses for *mut T {}
// SAFETY: it gives nothing but copies of its items.
unsafe impl<T: RawAddresses> RawAddresses for &[T] {}
// SAFETY: as above.
unsafe impl<A: RawAddresses, B: RawAddresses> RawAddresses for (A, B) {}

#[derive(Clone, Copy)]
pub struct SharedAddresses<T>(pub T);

// SAFETY: that is what `RawAddresses` promises.
unsafe impl<T: RawAddresses> Sync for SharedAddresses<T> {}

impl<T: Copy> SharedAddresses<T> {
    /// A method, so that closures capture the wrapper and not its field.
    pub fn get(&self) -> T {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::marker::PhantomData;
    use std::rc::Rc;

    use super::SharedAddresses;

    /// Its own constant hides the trait's, where its bound holds.
    struct IsSync<T>(PhantomData<T>);

    impl<T: Sync> IsSync<T> {
        const HOLDS: bool = true;
    }

    trait Otherwise {
        const HOLDS: bool = false;
    }

    impl<T> Otherwise for IsSync<T> {}

    #[test]
    fn only_addresses_cross_threads() {
        let found = [
            IsSync::<SharedAddresses<(*mut f32, &[*mut u8])>>::HOLDS,
            IsSync::<SharedAddresses<&Cell<u8>>>::HOLDS,
            IsSync::<SharedAddresses<(*mut u8, &[Rc<u8>])>>::HOLDS,
        ];
        assert_eq!(found, [true, false, false]);
    }
}
