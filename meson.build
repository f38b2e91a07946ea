project('libnvfp4', 'c',
  version: '0.2.0',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'warning_level=3', 'buildtype=debugoptimized', 'default_library=both'])

cc = meson.get_compiler('c')
# Contraction would make the host quantiser and the references differ between machines.
add_project_arguments('-D_GNU_SOURCE', '-ffp-contract=off', '-Wshadow', '-Wmissing-prototypes', language: 'c')

public_include = include_directories('include')
internal_include = include_directories('include', 'src')
system_deps = [dependency('threads'), cc.find_library('dl', required: false), cc.find_library('m', required: false)]

# Only tests and examples use the toolkit: its cuda.h, and its stub of the driver to link with.
cuda_headers = dependency('', required: false)
cuda_driver = dependency('', required: false)
if get_option('tests') or get_option('examples')
  toolkits = [get_option('toolkit')]
  if get_option('toolkit') == ''
    toolkits = run_command('printenv', 'CUDA_HOME', check: false).stdout().split()
    toolkits += ['/usr/local/cuda', '/opt/cuda', '/usr']
  endif
  foreach toolkit : toolkits
    if import('fs').is_file(toolkit / 'include/cuda.h')
      cuda_headers = declare_dependency(compile_args: toolkit == '/usr' ? [] : ['-isystem', toolkit / 'include'])
      # Not find_library, which would put the stub's folder in the programs' run path.
      cuda_driver = declare_dependency(
        dependencies: cuda_headers,
        link_args: ['-L' + toolkit / 'lib64/stubs', '-L' + toolkit / 'lib/stubs', '-lcuda'])
      break
    endif
  endforeach
endif

subdir('templates')
subdir('cache')
subdir('tools/embed')
subdir('src')
if get_option('tools')
  subdir('tools')
endif
if get_option('python')
  assert(get_option('tools'), 'the Python package brings the tools along, so it needs -Dtools=true')
  subdir('python')
endif
if get_option('examples')
  subdir('examples')
endif
if get_option('tests')
  subdir('tests')
endif
