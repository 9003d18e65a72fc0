"""A pytest plugin, `-p platforms.as_macos`: this process's kernels are compiled as for a Mac.

They are ELF images there too, so they run here. What they import must be in C99's library, which
is all that glibc and macOS are sure to share.
"""

import pytest

_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs
    floor fma fmax fmin fmod frexp hypot ldexp lgamma log log10 log1p log2 modf nearbyint nextafter
    pow remainder rint round scalbn sin sinh sqrt tan tanh tgamma trunc
    cacos cacosh casin casinh catan catanh ccos ccosh cexp clog cpow csin csinh csqrt ctan ctanh
"""
C99 = {name + kind for name in _MATH.split() for kind in ("", "f")} | {
    "memcpy",
    "memmove",
    "memset",
}


@pytest.hookimpl(trylast=True)  # conftest.py sets the environment first.
def pytest_configure(config):
    from weavepy.compiler.llvm import jit, system, target

    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setattr(system, "CONVENTION", system.macos_convention(system.IS_ARM))
    if system.IS_ARM:  # as LLVM describes it there
        patch.setattr(target, "cpu_and_features", lambda: ("apple-m1", ""))
    link = jit.link

    def link_for_macos(elf):
        image, imports = link(elf)
        assert not {name.decode() for name in imports} - C99, imports
        return image, imports

    patch.setattr(jit, "link", link_for_macos)
