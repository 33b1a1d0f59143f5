//! Instructions that only some processors have. They are picked at run time, so one binary suits all.

/// Runs `work`, compiled for wide vector instructions if this processor has them. That only reaches
/// code that is inlined, so mark the closure `#[inline(always)]` and keep its loops simple.
#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi2,popcnt")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt")
        {
            // SAFETY: the processor has all three.
            return unsafe { with_avx2(work) };
        }
    }
    work()
}

/// Starts to bring `items[at]` into the processor's cache, so that a read a little later need not wait.
#[inline(always)]
pub fn prefetch<T>(items: &[T], at: usize) {
    let address = items.as_ptr().wrapping_add(at);
    // SAFETY: every x86-64 processor has the instruction, and it ignores an address that is not valid.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}
