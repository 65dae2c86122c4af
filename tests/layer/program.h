/* What the programs that run over hsa.c share. Usage: PROGRAM CASE */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) \
  if (!(condition)) fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(3)
#define CASE(name) \
  if (argc == 2 && !strcmp(argv[1], #name)) return name(), 0
