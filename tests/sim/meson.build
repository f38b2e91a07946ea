if not cuda_headers.found()
  error('The tests need cuda.h. Run tools/check, which fetches it, or set -Dtoolkit.')
endif

sim_dep = declare_dependency(
  link_with: static_library('sim_load', 'load.c'),
  include_directories: include_directories('..'),
  dependencies: system_deps)

# The interpreter is nearly all of the kernel suites' time, so it is optimised in every kind of build, and is left out of
# the sanitizers unless NVFP4_SIM_SANITIZE is defined in c_args.
sim_machine_args = ['-O3', '-fwrapv', '-fno-strict-aliasing', '-fno-math-errno', '-fno-trapping-math']
if not get_option('c_args').contains('-DNVFP4_SIM_SANITIZE')
  sim_machine_args += '-fno-sanitize=all'
endif
sim_has_avx2 = 'int main(void) { return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")); }'
if host_machine.cpu_family() == 'x86_64' and cc.run(sim_has_avx2, name: 'AVX2 for the simulator').returncode() == 0
  sim_machine_args += ['-mavx2', '-mfma', '-mbmi', '-mbmi2']
endif

sim_machine = static_library('sim_machine',
  'instructions/barrier.c', 'instructions/bulk_copy.c', 'instructions/convert.c', 'instructions/copy.c',
  'instructions/float.c', 'instructions/integer.c', 'instructions/mbarrier.c', 'instructions/memory.c',
  'instructions/mma.c', 'instructions/mma_fp8.c', 'instructions/move.c', 'instructions/tcgen05.c', 'instructions/tcgen05_mma.c',
  'instructions/warp.c', 'instructions/wgmma.c',
  'machine/access.c', 'machine/fault.c', 'machine/launch.c', 'machine/memory.c', 'machine/schedule.c',
  'machine/tensor_memory.c', 'ptx/decode.c', 'ptx/lexer.c', 'ptx/parse.c',
  c_args: sim_machine_args, gnu_symbol_visibility: 'hidden', pic: true)

sim_driver = shared_library('cuda',
  'driver/contexts.c', 'driver/controls.c', 'driver/devices.c', 'driver/graphs.c', 'driver/launch.c',
  'driver/memory.c', 'driver/modules.c', 'driver/objects.c', 'driver/streams.c', 'driver/tensor_map.c',
  soversion: '1', link_with: sim_machine, dependencies: [cuda_headers, system_deps],
  gnu_symbol_visibility: 'hidden', link_args: '-Wl,-Bsymbolic')

sim_compilers = []
foreach name, source : {'nvJitLink': 'compilers/nvjitlink.c', 'nvrtc': 'compilers/nvrtc.c'}
  sim_compilers += shared_library(name, source, 'compilers/job.c',
    soversion: '13', gnu_symbol_visibility: 'hidden', link_args: '-Wl,-Bsymbolic')
endforeach

# Tests depend on this stamp. Meson would put the libraries' own folder on their LD_LIBRARY_PATH, hiding a real GPU.
sim_libraries = custom_target('sim-stamp',
  output: 'sim.stamp', command: ['touch', '@OUTPUT@'], depends: [sim_driver, sim_compilers], build_by_default: true)
