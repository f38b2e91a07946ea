library_sources = [embedded_sources]
foreach layer : ['base', 'format', 'problem', 'template', 'cuda', 'compile', 'cache', 'kernels', 'jit', 'tune', 'api']
  subdir(layer)
endforeach

# xxHash is compiled in from its header, so the library needs nothing but libc at run time.
xxhash = dependency('libxxhash').partial_dependency(compile_args: true, includes: true)

internal_library = static_library('nvfp4-internal', library_sources,
  include_directories: internal_include,
  dependencies: [system_deps, xxhash],
  gnu_symbol_visibility: 'hidden',
  pic: true)

# For the tools and the tests, which use internals.
internal_dep = declare_dependency(
  link_with: internal_library,
  include_directories: internal_include,
  dependencies: system_deps)

abi_version = '0'
nvfp4_library = library('nvfp4',
  link_whole: internal_library,
  dependencies: system_deps,
  version: meson.project_version(),
  soversion: abi_version,
  install: true)

# For programs that use only the public API, here or in a project that has this one as a subproject.
nvfp4_dep = declare_dependency(link_with: nvfp4_library, include_directories: public_include, dependencies: system_deps)
meson.override_dependency('nvfp4', nvfp4_dep)

# The Python package's native module. A checkout that is run with $NVFP4_LIBRARY finds it here, beside the library.
python = import('python').find_installation(required: get_option('python'), disabler: true)
python_launcher = shared_module('launcher', '../python/launcher.c',
  c_args: '-DPy_LIMITED_API=0x030A0000',
  include_directories: public_include,
  dependencies: [python.dependency(version: '>=3.10', required: get_option('python'), disabler: true), system_deps],
  build_by_default: not meson.is_subproject() and not meson.is_cross_build(),
  name_prefix: '',
  name_suffix: 'abi3.so')

subdir('package')
