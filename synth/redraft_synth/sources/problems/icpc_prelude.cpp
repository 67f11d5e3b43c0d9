// Makes a checker of the ICPC validator below. Before any of the validator's code has run, the
// process becomes the script defined above, which starts it again with the arguments it expects.
// No header is included, since its names could clash with the validator's.
namespace icpc_prelude {
char* variable(const char*) asm("getenv");
int become(const char*, const char* const*) asm("execv");
void leave(int) asm("_exit");

__attribute__((constructor(101))) void start(int, char** argv) {
  if (variable("ICPC_VALIDATOR")) return;
  const char* command[] = {"sh", "-c", ICPC_SCRIPT, argv[0], argv[1], argv[2], argv[3], nullptr};
  become("/bin/sh", command);
  leave(3);
}
}  // namespace icpc_prelude
