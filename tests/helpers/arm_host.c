/* Makes a module's calls in order, as XLA's legacy convention would. usage: arm_host CALL...

   A call is TARGET:OPERANDS:RESULTS, and each list has the numbers of buffers. Buffer N of rank R starts as the
   file R-N, and each result is written back to its file. */

#include <hlolink.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 1024 };
typedef void legacy_handler(void *result, void **operands, void *status);

static int32_t rank;
static void *buffers[MOST];
static long sizes[MOST];

static FILE *open_buffer(int number, const char *mode) {
  char name[32];
  snprintf(name, sizeof name, "%d-%d", rank, number);
  return fopen(name, mode);
}

static void *buffer(int number) {
  if (!buffers[number]) {
    FILE *file = open_buffer(number, "rb");
    fseek(file, 0, SEEK_END);
    sizes[number] = ftell(file);
    rewind(file);
    buffers[number] = aligned_alloc(64, sizes[number] / 64 * 64 + 64);
    if (fread(buffers[number], 1, sizes[number], file) != (size_t)sizes[number])
      abort();
    fclose(file);
  }
  return buffers[number];
}

/* Gives how many numbers there are. */
static int parse(char *list, int *numbers, void **addresses) {
  int count = 0;
  for (char *word = strtok(list, ","); word; word = strtok(NULL, ",")) {
    numbers[count] = atoi(word);
    addresses[count] = buffer(numbers[count]);
    count++;
  }
  return count;
}

static legacy_handler *find_target(const char *name) {
  size_t count;
  const hlolink_target *targets = hlolink_targets(&count);
  for (size_t i = 0; i < count; i++)
    if (strcmp(targets[i].name, name) == 0)
      return (legacy_handler *)targets[i].handler;
  abort();
}

static void call(char *text) {
  int numbers[MOST];
  void *operands[MOST], *results[MOST];
  legacy_handler *handler = find_target(strsep(&text, ":"));
  parse(strsep(&text, ":"), numbers, operands);
  int count = parse(text, numbers, results);
  handler(count == 1 ? results[0] : results, operands, NULL);
  for (int i = 0; i < count; i++) {
    FILE *file = open_buffer(numbers[i], "wb");
    fwrite(results[i], 1, sizes[numbers[i]], file);
    fclose(file);
  }
}

int main(int count, char **arguments) {
  if (hlolink_init() != 0 || hlolink_rank(&rank) != 0) {
    fprintf(stderr, "%s\n", hlolink_last_error());
    return 1;
  }
  for (int i = 1; i < count; i++)
    call(arguments[i]);
  return hlolink_finalize();
}
