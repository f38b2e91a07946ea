/* Prints the devices that the tests will run kernels on, for the summary of tools/check. */
#include "support/device.h"

#include <stdio.h>

int main(void)
{
    int count = nv4_test_device_count();
    for (int i = 0; i < count; i++)
        printf("%s%s", nv4_test_device_at(i)->name, i + 1 < count ? ", " : "\n");
    return 0;
}
