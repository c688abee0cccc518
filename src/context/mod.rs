//! What a process's threads share.

mod regions;

use std::fmt;
use std::sync::Arc;

use selvedge_core::error;
use selvedge_topology::host::{Host as Machine, Policy, Seat};
use selvedge_transports::fork::{Parental, PerProcess};
use selvedge_transports::stack::with_large_stack;
use selvedge_transports::{Config, Host, explain, note, stdio};

use crate::region::Registry;
use crate::settings::{self, Given, Tuning};
use crate::{
    Availability, Error, ErrorKind, Origin, Placement, Setting, SharedBuffer, Topology, Worker,
};

/// Owns the settings, the topology, the RDMA adapters, the buffer allocator and the regions, and
/// makes workers.
///
/// Clones are cheap, and refer to the same context.
///
/// A forked child may go on using it. There it keeps its settings and starts afresh in all else, so
/// the child's workers and buffers have nothing in common with the parent's.
#[derive(Clone)]
pub struct Context(Arc<Shared>);

struct Shared {
    config: Config,
    host: PerProcess<Arc<Host>>,
    regions: PerProcess<Arc<Registry>>,
    tuning: Tuning,
    settings: Vec<Setting>,
    /// Loading it takes milliseconds, and a program that pins nothing never needs it.
    machine: PerProcess<Machine>,
}

/// Gives a [`Context`] the program's own settings.
///
/// A name is that of a `SELVEDGE_*` variable, with or without the prefix and in any letter case.
/// A value is written as it would be in the variable.
///
/// ```
/// let context = selvedge::Context::builder().set("eager_max", "64KiB").build()?;
/// let error = selvedge::Context::builder().force("spin", "soon").build().unwrap_err();
/// assert!(error.to_string().contains("SELVEDGE_SPIN"));
/// # Ok::<(), selvedge::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    given: Vec<Given>,
}

impl Builder {
    /// Tunes a setting. The environment overrides it, so that an operator can.
    pub fn set(self, name: &str, value: impl ToString) -> Self {
        self.give(name, value.to_string(), Origin::Program)
    }

    /// Fixes a setting whatever the environment says, as a command-line flag should.
    pub fn force(self, name: &str, value: impl ToString) -> Self {
        self.give(name, value.to_string(), Origin::Forced)
    }

    fn give(mut self, name: &str, value: String, origin: Origin) -> Self {
        self.given.push(Given { name: name.into(), value, origin });
        self
    }

    /// Reads the environment and checks every setting.
    ///
    /// Host names in `SELVEDGE_ADVERTISE` are looked up once, while the context is made.
    pub fn build(self) -> Result<Context, Error> {
        stdio::reserve();
        let (values, settings) =
            with_large_stack(|| settings::load(&self.given, std::env::vars_os()))?;
        let (config, tuning, (host, regions, machine)) =
            (values.config, values.tuning, Default::default());
        let context =
            Context(Arc::new(Shared { config, host, regions, tuning, settings, machine }));
        context.host()?;
        Ok(context)
    }

    /// What the settings come to in a made-up environment. No context is made.
    #[cfg(feature = "simulation")]
    #[doc(hidden)]
    pub fn read_settings(
        &self,
        environment: &[(&str, &str)],
    ) -> Result<(settings::Values, Vec<Setting>), Error> {
        let environment = environment.iter().map(|(name, value)| (name.into(), value.into()));
        settings::load(&self.given, environment)
    }
}

impl Context {
    /// A context with the defaults and the environment's settings.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Starts a context with settings of the program's own.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Makes a worker, which listens for peers from now on.
    pub fn worker(&self) -> Result<Worker, Error> {
        self.worker_on(None)
    }

    pub(crate) fn worker_on(&self, numa_node: Option<usize>) -> Result<Worker, Error> {
        Worker::new(self.host()?.clone(), self.regions().clone(), &self.0.tuning, numa_node)
    }

    pub(crate) fn regions(&self) -> &Arc<Registry> {
        self.0.regions.get_or_init(Arc::default)
    }

    pub(crate) fn host(&self) -> Result<&Arc<Host>, Error> {
        self.0.host.get_or_try_init(|| {
            if self.0.config.kernel_copy && self.0.config.allows(crate::Transport::Shm) {
                crate::job::name_launcher_as_tracer();
            }
            // A model of its own, since this may be asked first on a thread with few CPUs allowed.
            let machine = PerProcess::new();
            let distance = move |adapter: &str| {
                machine.get_or_init(detect_machine).distance_from_here(adapter)
            };
            with_large_stack(|| Host::new(self.0.config.clone(), Box::new(distance)).map(Arc::new))
        })
    }

    /// Allocates `len` zeroed bytes that this context's workers can send and receive fastest.
    ///
    /// It takes a lock and touches every page, so reuse buffers where speed matters.
    pub fn allocate(&self, len: usize) -> Result<SharedBuffer, Error> {
        let arena = self.host()?.arena.as_ref().map_err(String::clone);
        let block = arena.and_then(|arena| arena.allocate(len).map_err(explain));
        block.map(|block| SharedBuffer::new(block, len)).map_err(|cause| {
            error::new(
                ErrorKind::OutOfMemory,
                format!("cannot allocate {len} shared bytes: {cause}"),
            )
        })
    }

    /// Every setting, with its value and where that came from. Secrets are hidden.
    pub fn settings(&self) -> &[Setting] {
        &self.0.settings
    }

    /// Tries each transport, best first, and says whether this process can use it.
    pub fn transports(&self) -> Vec<Availability> {
        self.host().map_or_else(|cause| Host::unavailability(&cause), |host| host.availability())
    }

    /// The machine, and the part of it that this process may use.
    pub fn topology(&self) -> Topology {
        self.machine().summary()
    }

    /// Divides this process's CPUs among `processes` that a launcher is about to start.
    ///
    /// Each gets neighbouring whole cores while there are enough, and then hardware threads. Past
    /// that, each shares one NUMA node's CPUs with its neighbours. Under a CPU quota all get every
    /// CPU. The numbers are the operating system's, and nothing is bound or claimed.
    pub fn share_cpus(&self, processes: usize) -> Vec<Vec<usize>> {
        self.machine().share_cpus(processes)
    }

    pub(crate) fn machine(&self) -> &Machine {
        self.0.machine.get_or_init(detect_machine)
    }

    /// Places the calling thread as an [`Engine`](crate::Engine) places its own, following
    /// `SELVEDGE_PIN`. Make the thread's worker afterwards, so that its memory is local.
    ///
    /// The allowed CPUs are the affinity of the thread that first read the topology, at that
    /// moment. If the chosen CPU has left the cpuset since, `auto` and `on` choose again among the
    /// rest. The CPU quota is the tightest one on the process's cgroup and its visible ancestors,
    /// in cgroup v1 or v2. With `auto`, this call never fails.
    ///
    /// A pinned thread prefers the memory of its NUMA node. A memory policy from the launcher, such
    /// as `numactl --interleave`, is kept. If a container refuses `set_mempolicy`, the kernel's
    /// default of first touch applies.
    ///
    /// The placement counts the progress threads of every process and user in the network
    /// namespace. After five or more threads have shared a CPU and the earlier ones have left, the
    /// rest may go uncounted.
    pub fn pin_thread(&self) -> Result<Placement, Error> {
        let policy = &self.0.tuning.pin;
        // These two open the adapters and load the topology, which an unpinned thread can spare.
        let needs = match policy {
            Policy::Off => None,
            _ => Some((self.machine(), self.host()?.adapter())),
        };
        let place = || match &needs {
            Some((machine, adapter)) => {
                with_large_stack(|| machine.pin(policy, adapter.as_deref()))
            }
            None => Ok(Seat::turned_off()),
        };
        Parental::new(place, Seat::descriptors).map(Placement).map_err(|cause| {
            let kind =
                if cause.is_refusal() { ErrorKind::System } else { ErrorKind::InvalidSetting };
            error::new(kind, cause.to_string())
        })
    }
}

fn detect_machine() -> Machine {
    stdio::reserve();
    with_large_stack(|| Machine::detect(|warning| note!(Warn, "{warning}")))
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let changed = self.settings().iter().filter(|setting| setting.origin != Origin::Default);
        f.write_str("Context ")?;
        f.debug_map().entries(changed.map(|setting| (setting.name, &setting.value))).finish()
    }
}

impl fmt::Debug for Builder {
    /// Values are left out, since one may be a key.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Builder ")?;
        f.debug_list().entries(self.given.iter().map(|given| &given.name)).finish()
    }
}
