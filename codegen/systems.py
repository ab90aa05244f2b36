"""The operating systems that code is built for. They differ only by this table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class System:
    platform: str  # as `sys.platform` spells it
    name: str  # as the end of a target's name spells it
    triple: str  # as zig spells it
    shared_library: str = "lib{}.so"
    program_suffix: str = ""
    threading: tuple[str, ...] = ("-pthread",)
    naming: tuple[str, ...] = ()  # linker flags that give a shared library its file's name
    staying_loaded: tuple[str, ...] = ()  # linker flags for a library whose threads never end


SYSTEMS = (
    System("linux", "linux", "linux-gnu.2.17", naming=("-Wl,-soname,{}",), staying_loaded=("-Wl,-z,nodelete",)),
    System("darwin", "macos", "macos.11.0", "lib{}.dylib", naming=("-Wl,-install_name,@rpath/{}",)),
    System("win32", "windows", "windows-gnu", "{}.dll", ".exe", threading=()),
)


def system_of(platform: str) -> System:
    """One that the table lacks is taken to be an ordinary Unix."""
    other = System(platform, platform, platform.rstrip("0123456789"))
    return next((system for system in SYSTEMS if system.platform == platform), other)


def split_system(target: str) -> tuple[str, System | None]:
    """The instruction set in a name such as "aarch64-macos", and its system if it has one."""
    instructions, _, ending = target.rpartition("-")
    return next(((instructions, system) for system in SYSTEMS if system.name == ending), (target, None))
