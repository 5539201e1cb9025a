// Starts a bundled tool with its own loader and libraries, on a host that may have no libc and no shell.
//
// A copy at fallback/NAME/NAME runs fallback/libexec/NAME. The loader is told everything by
// argument, so the environment reaches the tool and its helpers (mount.nfs, say) unchanged.

#define _GNU_SOURCE
#include <err.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

// What a shell returns for a command that it cannot start.
#define CANNOT_START 127

static char *join(const char *dir, const char *name) {
  char *path;
  if (asprintf(&path, "%s/%s", dir, name) < 0)
    err(CANNOT_START, "asprintf");
  return path;
}

int main(int argc, char **argv) {
  // Unlike /proc/self/exe this needs no /proc, and unlike argv[0] it is always a path.
  const char *started_as = (const char *)getauxval(AT_EXECFN);
  char *self = realpath(started_as, NULL);
  if (self == NULL)
    err(CANNOT_START, "%s", started_as);
  const char *name = strrchr(self, '/') + 1;
  const char *fallback = dirname(dirname(self));
  char *lib = join(fallback, "lib");

  char *loader[] = {
      join(lib, "ld.so"),
      "--inhibit-cache",
      "--library-path", lib,
      "--preload", "protocols.so",
      "--argv0", argv[0],
      join(join(fallback, "libexec"), name),
  };
  size_t count = sizeof loader / sizeof *loader;
  char **args = calloc(count + argc + 1, sizeof *args);
  if (args == NULL)
    err(CANNOT_START, "calloc");
  memcpy(args, loader, sizeof loader);
  for (int i = 1; i < argc; i++)
    args[count++] = argv[i];

  execv(args[0], args);
  err(CANNOT_START, "%s", args[0]);
}
