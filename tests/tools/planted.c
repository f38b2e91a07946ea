/* Linked into copies of the tools, which then run on the simulator with the fault that $NVFP4_PLANT names. */
#include "plant.h"
#include "sim/sim.h"

#include <stdlib.h>

__attribute__((constructor)) static void plant_from_environment(void)
{
    const nv4_sim *sim = nv4_sim_load();
    if (!sim)
        abort();
    sim->set_quiet(true);
    if (getenv("NVFP4_PLANT"))
        sim->set_rewrite(nv4_plant, getenv("NVFP4_PLANT"));
}
