//! Finds llama.cpp's parameters and its context in the objects of node-llama-cpp's addon. It follows no pointer, so a
//! layout that it does not know cannot crash it.

use crate::abi::Handle;

/// The model is the first member of an `AddonContext`, after a base class of fewer words than this.
const MOST_BASE_WORDS: usize = 8;
/// `llama_context_params` has fewer words than this.
const MOST_PARAMETER_WORDS: usize = 32;

/// What JavaScript knows about a context, to recognize its native members by.
#[derive(Clone, Copy)]
pub struct Expected {
    /// The model's `AddonModel`.
    pub model: Handle,
    pub batch_size: u32,
    pub sequences: u32,
}

impl Expected {
    /// For a sliding window, the host asks for a batch of one more than it says.
    pub(super) fn has_sizes(&self, batch_size: u32, sequences: u32) -> bool {
        batch_size.wrapping_sub(self.batch_size) <= 1 && sequences == self.sequences
    }
}

/// # Safety
/// `addon` must be a loaded `AddonContext`, and `defaults` its library's `llama_context_default_params`.
pub unsafe fn context_in(addon: Handle, defaults: Handle, expected: &Expected) -> Option<Handle> {
    // SAFETY: the caller vouches for both.
    let (read, defaults) = unsafe { (words_of(addon), returned_by(defaults)) };
    find_context(read, &defaults, expected).map(std::ptr::with_exposed_provenance_mut)
}

/// An `AddonGrammarEvaluationState` holds its `AddonModel`, its grammar, and then the `llama_sampler` that this returns.
///
/// # Safety
/// `addon` must be one.
pub unsafe fn sampler_in(addon: Handle, model: Handle) -> Option<Handle> {
    // SAFETY: it is read no further than to the model, or through a base class of the usual size and three members.
    let read = unsafe { words_of(addon) };
    let sampler = read(2 + (1..MOST_BASE_WORDS - 1).find(|&index| read(index) == model.addr())?);
    (sampler > 0xffff && sampler.is_multiple_of(8)).then(|| std::ptr::with_exposed_provenance_mut(sampler))
}

/// Reads the first words of one of the addon's objects.
///
/// # Safety
/// It must outlive the result, and have as many words as are read. Threads only write to members further on.
pub(super) unsafe fn words_of(addon: Handle) -> impl Fn(usize) -> usize {
    // SAFETY: the caller vouches for the object.
    move |index: usize| unsafe { addon.cast::<usize>().add(index).read_volatile() }
}

/// The words of a structure of default parameters.
///
/// # Safety
/// It must be one of llama.cpp's functions that return those.
pub(super) unsafe fn returned_by(function: Handle) -> Vec<usize> {
    let mut room = vec![usize::MAX; 4 * MOST_PARAMETER_WORDS];
    // SAFETY: the room is four times what it needs.
    unsafe { call_into(function, room.as_mut_ptr()) };
    room.truncate(room.iter().rposition(|&word| word != usize::MAX).map_or(0, |last| last + 1));
    room
}

/// Has a function without arguments write the large structure that it returns to `place`. An ordinary call would
/// hide how much of it is written, which is how its size is found.
///
/// # Safety
/// The function must be of that kind, and the place large enough.
unsafe fn call_into(function: Handle, place: *mut usize) {
    // SAFETY: arm64 hands such a place over in a register of its own.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("blr {}", in(reg) function, in("x8") place, clobber_abi("C"));
    }
    // SAFETY: x64 and the other 64-bit processors hand it over as the first argument.
    #[cfg(not(target_arch = "aarch64"))]
    unsafe {
        std::mem::transmute::<Handle, unsafe extern "C" fn(*mut usize)>(function)(place);
    }
}

/// An `AddonContext` holds its model, its `llama_context_params` and then the address that this returns.
fn find_context(read: impl Fn(usize) -> usize, defaults: &[usize], expected: &Expected) -> Option<usize> {
    let end = find_context_parameters(&read, defaults, expected)? + defaults.len();
    Some(read(end)).filter(|&address| address > 0xffff && address.is_multiple_of(8))
}

/// Returns their first word. Their size changes between versions, so it is taken from `defaults`. They start with 32-bit
/// numbers for the context's size, two batch sizes and the sequences, and end with three words that the host leaves alone.
pub(super) fn find_context_parameters(
    read: impl Fn(usize) -> usize,
    defaults: &[usize],
    expected: &Expected,
) -> Option<usize> {
    let length = Some(defaults.len()).filter(|length| (8..MOST_PARAMETER_WORDS).contains(length))?;
    let start = 1 + (1..MOST_BASE_WORDS).find(|&index| read(index) == expected.model.addr())?;
    let parameters: Vec<usize> = (start..start + length).map(&read).collect();
    let &[_, batch, part, sequences, ..] = bytemuck::cast_slice::<_, u32>(&parameters) else { return None };
    let is_known =
        expected.has_sizes(batch, sequences) && part == batch && parameters[length - 3..] == defaults[length - 3..];
    is_known.then_some(start)
}

/// An `AddonModel` starts with its `llama_model_params`, and this returns their first word. They start with two empty
/// lists, the layers on the GPU and the way to split them.
pub(super) fn find_model_parameters(
    read: impl Fn(usize) -> usize,
    defaults: &[usize],
    gpu_layers: u32,
) -> Option<usize> {
    let &[0, 0, layers_and_split, ..] = defaults else { return None };
    let wanted = [0, 0, layers_and_split & !0xffff_ffff | gpu_layers as usize];
    (1..MOST_BASE_WORDS)
        .find(|&start| defaults.len() < MOST_PARAMETER_WORDS && [0, 1, 2].map(|it| read(start + it)) == wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODEL: usize = 0x7000_1000;
    const CONTEXT: usize = 0x7000_2000;

    fn find(words: &[usize], parameter_words: usize) -> Option<usize> {
        let expected = Expected { model: std::ptr::without_provenance_mut(MODEL), batch_size: 512, sequences: 2 };
        find_context(|index| words.get(index).copied().unwrap_or(0), &vec![0; parameter_words], &expected)
    }

    fn addon(base_words: usize, parameter_words: usize) -> Vec<usize> {
        let start = [MODEL, 4096 | 512 << 32, 512 | 2 << 32, 7];
        [&vec![1; base_words][..], &start, &vec![0; parameter_words - 3], &[CONTEXT, 9]].concat()
    }

    #[test]
    fn the_context_is_found_whatever_the_sizes_of_the_base_and_the_parameters() {
        for (base, parameters) in [(4, 20), (4, 21), (5, 21)] {
            assert_eq!(find(&addon(base, parameters), parameters), Some(CONTEXT));
        }
    }

    #[test]
    fn another_layout_gives_no_address() {
        assert_eq!(find(&addon(4, 20), 21), None);
        assert_eq!(find(&addon(4, 21), 20), None);
        assert_eq!(find(&addon(9, 21), 21), None);
        for index in [4, 5, 6, 25, 26] {
            let mut words = addon(4, 21);
            words[index] = 3;
            assert_eq!(find(&words, 21), None);
        }
    }
}
