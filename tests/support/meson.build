support_library = static_library('support',
  'buffer.c', 'device.c', 'dots.c', 'expected.c', 'fp8.c', 'harness.c', 'host.c', 'inspect.c', 'late.c',
  'operands.c', 'patterns.c', 'reference.c', 'run.c', '../../tools/bench/public_call.c', 'verify.c',
  dependencies: [internal_dep, sim_dep])
support_dep = declare_dependency(link_with: support_library, dependencies: [internal_dep, sim_dep])

executable('nvfp4-check', 'check.c', dependencies: support_dep)
