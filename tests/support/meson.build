support_dep = declare_dependency(dependencies: [internal_dep, sim_dep])
