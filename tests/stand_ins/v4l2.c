// A stand-in for a V4L2 driver, loaded with LD_PRELOAD, so that FFmpeg's real V4L2 reader can run
// on a machine without a camera. The "device" is /dev/zero, which can be opened and mapped.
// It sends green YUYV at 20 frames a second. The file named by V4L2_STAND_IN_FAULT sets a fault
// while it holds 's' (stall), 'u' (unplugged) or 'c' (every other buffer corrupt).
// With V4L2_STAND_IN_JPEG it is a USB 2 webcam: it also has MJPEG, in which it sends that
// file. It then reports 30 frames a second for MJPEG, and 5 for YUYV above 640x480.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

enum { BUFFERS = 4, FRAME_MICROSECONDS = 50000, STRIDE = 1 << 22 };

static int device = -1;
static unsigned width = 64, height = 48, sequence;
static unsigned char* memory[BUFFERS];
static int is_mjpeg;
static int queued[BUFFERS];
static long long last_frame;

static int fail(int code) {
  errno = code;
  return -1;
}

static char fault(void) {
  char letter = 0;
  int file = open(getenv("V4L2_STAND_IN_FAULT"), O_RDONLY);
  if (file >= 0 && read(file, &letter, 1) != 1) letter = 0;
  if (file >= 0) close(file);
  return letter;
}

static int dequeue(struct v4l2_buffer* buffer) {
  static const unsigned char green[4] = {130, 91, 130, 71};
  for (;; usleep(1000)) {
    struct timeval now;
    gettimeofday(&now, NULL);
    long long micros = now.tv_sec * 1000000LL + now.tv_usec;
    for (unsigned i = 0; i < BUFFERS; i++) {
      if (!queued[i] || fault() == 's' || micros - last_frame < FRAME_MICROSECONDS) continue;
      for (unsigned at = 0; at < width * height * 2; at++) memory[i][at] = green[at % 4];
      queued[i] = 0;
      last_frame = micros;
      buffer->index = i;
      buffer->bytesused = width * height * 2;
      if (is_mjpeg) {
        int file = open(getenv("V4L2_STAND_IN_JPEG"), O_RDONLY);
        buffer->bytesused = read(file, memory[i], width * height * 2);
        close(file);
      }
      buffer->timestamp = now;
      buffer->flags = fault() == 'c' && sequence++ % 2 ? V4L2_BUF_FLAG_ERROR : 0;
      return 0;
    }
    if (fcntl(device, F_GETFL) & O_NONBLOCK) return fail(EAGAIN);
  }
}

int ioctl(int fd, unsigned long wide_request, ...) {
  va_list rest;
  va_start(rest, wide_request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  unsigned request = wide_request;
  if (_IOC_TYPE(request) != 'V') return syscall(SYS_ioctl, fd, wide_request, argument);
  if (fault() == 'u') return fail(ENODEV);

  struct v4l2_pix_format* format = &((struct v4l2_format*)argument)->fmt.pix;
  struct v4l2_buffer* buffer = argument;
  switch (request) {
    case VIDIOC_QUERYCAP:
      device = fd;
      memset(argument, 0, sizeof(struct v4l2_capability));
      ((struct v4l2_capability*)argument)->capabilities =
          V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING;
      return 0;
    case VIDIOC_G_INPUT:
      *(int*)argument = 0;
      return 0;
    case VIDIOC_S_FMT:
      width = format->width;
      height = format->height;
      is_mjpeg = getenv("V4L2_STAND_IN_JPEG") && format->pixelformat == V4L2_PIX_FMT_MJPEG;
      // fall through: like a real driver, it answers with what it can do
    case VIDIOC_G_FMT:
      format->width = width;
      format->height = height;
      format->pixelformat = is_mjpeg ? V4L2_PIX_FMT_MJPEG : V4L2_PIX_FMT_YUYV;
      format->field = V4L2_FIELD_NONE;
      return 0;
    case VIDIOC_G_PARM: {
      int is_slow = getenv("V4L2_STAND_IN_JPEG") && width * height > 640 * 480;
      struct v4l2_fract interval = {1, is_mjpeg ? 30 : is_slow ? 5 : 20};
      ((struct v4l2_streamparm*)argument)->parm.capture.timeperframe = interval;
      return 0;
    }
    case VIDIOC_REQBUFS:
      ((struct v4l2_requestbuffers*)argument)->count = BUFFERS;
      return 0;
    case VIDIOC_QUERYBUF:
      buffer->length = width * height * 2;
      buffer->m.offset = buffer->index * STRIDE;
      return 0;
    case VIDIOC_QBUF:
      queued[buffer->index] = 1;
      return 0;
    case VIDIOC_DQBUF:
      return dequeue(buffer);
    case VIDIOC_STREAMOFF:
      // FFmpeg would give a buffer that is still held back later, through memory that it has freed.
      for (unsigned i = 0; i < BUFFERS; i++) {
        if (!queued[i]) abort();
      }
      return 0;
    case VIDIOC_ENUMINPUT:
    case VIDIOC_STREAMON:
      return 0;
    default:
      return fail(ENOTTY);
  }
}

void* mmap64(void* at, size_t length, int protection, int flags, int fd, off64_t offset) {
  int ours = fd >= 0 && fd == device && length == width * height * 2;
  void* mapped = (void*)syscall(SYS_mmap, at, length, protection, flags, fd, ours ? 0 : offset);
  if (ours) memory[offset / STRIDE] = mapped;
  return mapped;
}

void* mmap(void* at, size_t length, int protection, int flags, int fd, off_t offset) {
  return mmap64(at, length, protection, flags, fd, offset);
}
