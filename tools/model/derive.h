/* From layers to the problems that one rank of an engine runs. */
#ifndef NV4_MODEL_DERIVE_H
#define NV4_MODEL_DERIVE_H

#include "model/config.h"
#include "model/model.h"
#include "model/tensors.h"

/* The tensors are sorted and the options checked. Free the model after a failure too. */
nvfp4_status nv4_model_derive(const nv4_config *config, const nv4_tensors *tensors, const nv4_model_options *options,
                              nv4_model *model);

#endif
