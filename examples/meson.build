# The library needs no toolkit to build. The examples call the driver themselves, so they need its
# header and something to link with: the driver, or the toolkit's stub.
cuda_roots = [run_command('printenv', 'CUDA_HOME', check: false).stdout().strip(), '/usr/local/cuda', '/opt/cuda']
example_cuda_compile_args = []
example_cuda_link_args = ['-lcuda']
foreach root : cuda_roots
  foreach folder : root == '' ? [] : [root, root / 'targets' / host_machine.cpu_family() + '-linux']
    if example_cuda_compile_args.length() == 0 and import('fs').is_file(folder / 'include/cuda.h')
      example_cuda_compile_args = ['-isystem', folder / 'include']
      example_cuda_link_args = ['-L' + folder / 'lib64/stubs', '-L' + folder / 'lib/stubs', '-lcuda']
    endif
  endforeach
endforeach

example_programs = []
if not cc.links('#include <cuda.h>\nint main(void) { return cuInit(0); }',
    args: example_cuda_compile_args + example_cuda_link_args, name: 'CUDA driver')
  warning('The examples are not built: they need cuda.h and libcuda.so. Set CUDA_HOME to a toolkit.')
  subdir_done()
endif

foreach name : ['gemv', 'moe_graph']
  example_programs += executable(name, name + '.c',
    c_args: example_cuda_compile_args,
    link_args: example_cuda_link_args,
    dependencies: nvfp4_dep)
endforeach

# Only to show that they compile as C++.
if get_option('tests') and add_languages('cpp', required: false, native: false)
  foreach name : ['gemv', 'moe_graph']
    executable(name + '-cpp', configure_file(input: name + '.c', output: name + '.cpp', copy: true),
      cpp_args: example_cuda_compile_args,
      link_args: example_cuda_link_args,
      dependencies: nvfp4_dep)
  endforeach
endif
