library_sources = []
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
