/* libcuda's device queries, for two GPUs. As in a real box, CUDA's order is not
 * that of the bus. CUDA_VISIBLE_DEVICES takes ordinals only. CUDA_STAND_IN_INIT
 * is the code that cuInit returns, and CUDA_STAND_IN_CONTEXT the one that
 * sticks to the context. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  INVALID_VALUE = 1,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101
};
enum {
  GPUS = 2,
  FIRST_HANDLE = 40
}; /* a handle is opaque: it must not be taken for an ordinal */

static const char *const addresses[GPUS] = {"0000:AF:00.0", "0000:3B:00.0"};
static const char *const names[GPUS] = {"Stand-in Fast", "Stand-in Slow"};
static int visible[GPUS], count = -1;

int cuInit(unsigned flags) {
  const char *forced = getenv("CUDA_STAND_IN_INIT"),
             *list = getenv("CUDA_VISIBLE_DEVICES");
  if (flags)
    return INVALID_VALUE;
  if (forced)
    return atoi(forced);
  count = 0;
  for (list = list ? list : "0,1";
       count < GPUS && *list >= '0' && *list < '0' + GPUS;) {
    visible[count++] = *list++ - '0';
    list += *list == ',';
  }
  return count ? 0 : NO_DEVICE;
}

int cuDeviceGetCount(int *found) {
  *found = count;
  return count < 0 ? NOT_INITIALIZED : 0;
}

int cuDeviceGet(int *handle, int ordinal) {
  if (ordinal < 0 || ordinal >= count)
    return INVALID_DEVICE;
  *handle = FIRST_HANDLE + visible[ordinal];
  return 0;
}

static int unknown(int handle) {
  return handle < FIRST_HANDLE || handle >= FIRST_HANDLE + GPUS;
}

static int tell(char *text, int size, int handle, const char *const *facts) {
  if (unknown(handle))
    return INVALID_DEVICE;
  snprintf(text, size, "%s", facts[handle - FIRST_HANDLE]);
  return 0;
}

int cuDeviceGetName(char *text, int size, int handle) {
  return tell(text, size, handle, names);
}

int cuDeviceGetPCIBusId(char *text, int size, int handle) {
  return tell(text, size, handle, addresses);
}

int cuDeviceGetUuid(unsigned char *uuid, int handle) {
  if (unknown(handle))
    return INVALID_DEVICE;
  memset(uuid, 0xa0 + handle - FIRST_HANDLE, 16);
  uuid[0] = 0;
  return 0;
}

int cuGetErrorString(int code, const char **text) {
  *text =
      code == 803
          ? "system has unsupported display driver / cuda driver combination"
          : NULL;
  return *text ? 0 : INVALID_VALUE;
}

int cuCtxSynchronize(void) {
  const char *stuck = getenv("CUDA_STAND_IN_CONTEXT");
  return stuck ? atoi(stuck) : 0;
}
