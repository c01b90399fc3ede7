//! The two C++ objects that ggml calls.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use foretoken_kernels::{Hint, InstructionSet, Team, Tuner};

use crate::abi::{ComputeParameters, Extra, ExtraMethods, Handle, RawTensor, Traits, TraitsMethods};
use crate::cpu::Cpu;
use crate::exact::ExactOperations;
use crate::formats::Formats;
use crate::operations::{Call, OperationNumbers};

/// ggml never destroys these objects.
static EXTRA: ExtraMethods = ExtraMethods { destructors: [0; _], supports, traits_of };
static TRAITS: TraitsMethods = TraitsMethods { destructors: [0; _], work_size, compute };

/// The kernels, ready under one ggml.
pub struct Hook {
    /// To ggml, the addresses of these two fields are the objects.
    extra: &'static ExtraMethods,
    traits: &'static TraitsMethods,
    /// The object that ggml asked before.
    original: Extra,
    numbers: OperationNumbers,
    exact: ExactOperations,
    formats: Formats,
    pub(crate) cpu: Cpu,
    pub(crate) instructions: InstructionSet,
    /// One for all pools, so that a new context starts with the hints that have won.
    pub(crate) tuner: Arc<Tuner>,
    /// The pools that are switched on, by address. Every thread reads this for every operation.
    pub(crate) teams: ArcSwap<Vec<(usize, Arc<Crew>)>>,
}

/// What belongs to one pool.
pub(crate) struct Crew {
    pub team: Team,
    pub has_run_kernels: OnceLock<()>,
    /// The name of the first operation that it has met which may round by the batch.
    pub inexact_operation: OnceLock<String>,
}

// SAFETY: `original` is never freed, and ggml itself calls it from all its threads.
unsafe impl Sync for Hook {}

impl Hook {
    /// Takes the place of ggml's object. With no pool switched on, it passes everything on to that.
    pub(crate) fn insert(
        cpu: Cpu,
        numbers: OperationNumbers,
        instructions: InstructionSet,
        first_hint: Hint,
    ) -> &'static Self {
        // SAFETY: the field is an aligned pointer in a static. A graph that is running may see either object.
        let field = unsafe { AtomicPtr::from_ptr(cpu.object_field) };
        let (original, teams) = (field.load(Ordering::Acquire).cast(), ArcSwap::default());
        let tuner = Arc::new(Tuner::starting_with(first_hint));
        let hook: &Self = Box::leak(Box::new(Self {
            extra: &EXTRA,
            traits: &TRAITS,
            original,
            numbers,
            exact: Default::default(),
            formats: Default::default(),
            cpu,
            instructions,
            tuner,
            teams,
        }));
        field.store(hook.object::<c_void>(offset_of!(Self, extra)).cast_mut(), Ordering::Release);
        hook
    }

    /// The name of the instruction set.
    pub fn name(&self) -> &'static str {
        self.instructions.name()
    }

    /// Whether a GPU or a library such as BLAS is there to take large batches.
    pub fn has_accelerator(&self) -> bool {
        self.cpu.has_accelerator()
    }

    fn object<T>(&self, offset: usize) -> *const T {
        std::ptr::from_ref(self).wrapping_byte_add(offset).cast()
    }

    /// # Safety
    /// `object` must come from [`Self::object`] with this offset.
    unsafe fn owning<T>(object: *const T, offset: usize) -> &'static Self {
        // SAFETY: that leads back to a hook, and hooks are never freed.
        unsafe { &*object.byte_sub(offset).cast() }
    }

    /// What ggml would have asked without the hook.
    ///
    /// # Safety
    /// `node` must be an operation of this ggml.
    unsafe fn original_traits(&self, node: *const RawTensor) -> Traits {
        // SAFETY: `check_layout` has tried this very call.
        unsafe { ((*self.original).traits_of)(self.original, node) }
    }
}

unsafe extern "C" fn supports(this: Extra, device: Handle, node: *const RawTensor) -> bool {
    // SAFETY: ggml calls the object that `insert` gave it, with arguments that were meant for the original.
    unsafe {
        let Hook { original, .. } = *Hook::owning(this, offset_of!(Hook, extra));
        ((*original).supports)(original, device, node)
    }
}

unsafe extern "C" fn traits_of(this: Extra, node: *const RawTensor) -> Traits {
    // SAFETY: as in `supports`.
    let (hook, node) = unsafe { (Hook::owning(this, offset_of!(Hook, extra)), &*node) };
    if hook.numbers.contains(node) || !hook.exact.contains(&hook.cpu, node) {
        hook.object(offset_of!(Hook, traits))
    } else {
        // SAFETY: it is ggml's operation.
        unsafe { hook.original_traits(node) }
    }
}

/// It is not told the pool, so ggml's own code gets its memory in any case. The kernels keep theirs in the team.
unsafe extern "C" fn work_size(this: Traits, threads: c_int, node: *const RawTensor, size: *mut usize) -> bool {
    // SAFETY: ggml calls the object that `traits_of` gave it, with arguments that were meant for the original's.
    unsafe {
        let traits = Hook::owning(this, offset_of!(Hook, traits)).original_traits(node);
        !traits.is_null() && ((*traits).work_size)(traits, threads, node, size)
    }
}

unsafe extern "C" fn compute(this: Traits, parameters: *mut ComputeParameters, node: *const RawTensor) -> bool {
    // SAFETY: as in `work_size`. The parameters are this thread's own.
    let (hook, parameters, node) = unsafe { (Hook::owning(this, offset_of!(Hook, traits)), &mut *parameters, &*node) };
    if let Some((_, crew)) = hook.teams.load().iter().find(|(pool, _)| *pool == parameters.pool.addr()) {
        let call = Call { cpu: &hook.cpu, formats: &hook.formats, numbers: hook.numbers, node };
        let unknown_weights = call.unknown_weights();
        let is_ours = hook.numbers.contains(node) && unknown_weights.is_none();
        if !is_ours {
            crew.inexact_operation.get_or_init(|| match unknown_weights {
                Some(kind) => format!("{} on weights of type {kind}", hook.cpu.name_of(node)),
                None => hook.cpu.name_of(node).into(),
            });
        }
        // SAFETY: ggml has all threads of the pool compute this node, and then wait for each other.
        if is_ours && unsafe { call.compute(&crew.team, parameters) } {
            crew.has_run_kernels.get_or_init(|| ());
            return true;
        }
    }
    // SAFETY: these are the calls that ggml would have made.
    unsafe {
        let traits = hook.original_traits(node);
        !traits.is_null() && ((*traits).compute)(traits, parameters, node)
    }
}
