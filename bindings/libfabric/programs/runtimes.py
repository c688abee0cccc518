"""The MPI libraries, and how each is told to use libfabric and nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from comparison.installation import MPICH_ENVIRONMENT, OPENMPI_ENVIRONMENT, CondaEnvironment
from comparison.mpi import MPICH_ON_LIBFABRIC, OPENMPI_ON_LIBFABRIC

from .case import Site


@dataclass(frozen=True)
class Runtime:
    name: str
    # None for Debian's.
    environment: CondaEnvironment | None
    launcher: str
    library: str

    @property
    def library_path(self) -> str:
        return (
            str(self.environment.prefix / "lib" / self.library)
            if self.environment
            else self.library
        )

    def launch(
        self, site: Site, ranks: int, command: Sequence[str | Path], settings: dict[str, str]
    ) -> list[str]:
        """The command that starts a rank on each of that many hosts."""
        hosts, agent = ",".join(site.hosts.names[:ranks]), str(site.hosts.agent)
        folder = self.environment.prefix / "bin" if self.environment else Path("/usr/bin")
        words = [str(folder / self.launcher), "-n", str(ranks), "-wdir", str(site.scratch)]
        if self.name == "mpich-5":
            words += ["-hosts", hosts, "-launcher", "rsh", "-launcher-exec", agent]
            words += ["-localhost", site.hosts.launcher_address]
            settings = {**MPICH_ON_LIBFABRIC, **settings}
        else:
            words += ["--host", hosts, "--allow-run-as-root", "--bind-to", "none"]
            words += ["--mca", "plm_rsh_agent", agent, "--mca", "plm_rsh_no_tree_spawn", "1"]
            settings = {**OPENMPI_ON_LIBFABRIC, **settings}
            if self is DEBIAN_OPENMPI:
                # Otherwise it aborts on an accumulation that is neither a sum nor a swap.
                settings["OMPI_MCA_osc_rdma_acc_use_amo"] = "0"
            if (provider := settings["FI_PROVIDER"]) != "selvedge":
                # It passes over libfabric's own unless they are named.
                settings["OMPI_MCA_opal_common_ofi_provider_include"] = provider
                settings["OMPI_MCA_mtl_ofi_provider_include"] = provider
        assignments = (f"{name}={value}" for name, value in settings.items())
        return [*words, "/usr/bin/env", *assignments, *map(str, command)]


DEBIAN_OPENMPI = Runtime("openmpi-4.1", None, "mpirun.openmpi", "libmpi.so.40")
OPENMPI = Runtime("openmpi-5", OPENMPI_ENVIRONMENT, "mpirun", "libmpi.so.40")
MPICH = Runtime("mpich-5", MPICH_ENVIRONMENT, "mpiexec", "libmpi.so.12")
RUNTIMES = (DEBIAN_OPENMPI, OPENMPI, MPICH)
