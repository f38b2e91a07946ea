/* Stands in for the checkpoint reader in a build without json-c. */
#include "model/model.h"

nvfp4_status nv4_model_read(const char *folder, const nv4_model_options *options, nv4_model *model)
{
    (void)options;
    *model = (nv4_model){0};
    return nv4_fail(NVFP4_ERROR_UNSUPPORTED,
                    "cannot read %s: this nvfp4-tune was built without json-c. Install libjson-c-dev (Debian, Ubuntu), "
                    "json-c-devel (Fedora) or json-c (conda), and build again in a new build folder",
                    folder);
}

void nv4_model_free(nv4_model *model)
{
    *model = (nv4_model){0};
}
