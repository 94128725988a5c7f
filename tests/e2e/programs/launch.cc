// launch WAY: empties its own environment, then starts `cat data` in one of the ways that the C library offers.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cases.hpp"

namespace {

constexpr const char* path = "/bin/cat";
char name[] = "cat";
char file[] = "data";
char* const arguments[] = {name, file, nullptr};
char* const no_variables[] = {nullptr};

void await(pid_t child) {
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

void spawn(decltype(posix_spawn)* start, const char* program) {
  pid_t child = 0;
  REQUIRE(start(&child, program, nullptr, nullptr, arguments, no_variables) == 0);
  await(child);
}

void exec_after_vfork() {
  const pid_t child = vfork();
  if (child == 0) {
    execve(path, arguments, no_variables);
    _exit(1);
  }
  await(child);
}

void exec_after_closefrom() {
  closefrom(3);
  REQUIRE(execv(path, arguments) == 0);
}

void relay_from_popen() {
  FILE* output = popen("cat data", "r");
  REQUIRE(output != nullptr);
  for (int character = 0; (character = getc(output)) != EOF;) putchar(character);
  REQUIRE(pclose(output) == 0);
}

const e2e::Cases cases{
    {"execve", [] { REQUIRE(execve(path, arguments, no_variables) == 0); }},
    {"execv", [] { REQUIRE(execv(path, arguments) == 0); }},
    {"execvp", [] { REQUIRE(execvp(name, arguments) == 0); }},
    {"execvpe", [] { REQUIRE(execvpe(name, arguments, no_variables) == 0); }},
    {"execl", [] { REQUIRE(execl(path, name, file, nullptr) == 0); }},
    {"execlp", [] { REQUIRE(execlp(name, name, file, nullptr) == 0); }},
    {"execle", [] { REQUIRE(execle(path, name, file, nullptr, no_variables) == 0); }},
    {"execveat", [] { REQUIRE(execveat(AT_FDCWD, path, arguments, no_variables, 0) == 0); }},
    {"fexecve", [] { REQUIRE(fexecve(open(path, O_RDONLY), arguments, no_variables) == 0); }},
    {"posix_spawn", [] { spawn(posix_spawn, path); }},
    {"posix_spawnp", [] { spawn(posix_spawnp, name); }},
    {"system", [] { REQUIRE(system("cat data") == 0); }},
    {"popen", relay_from_popen},
    {"vfork", exec_after_vfork},
    {"closefrom", exec_after_closefrom},
};

}  // namespace

int main(int argc, char** argv) {
  REQUIRE(clearenv() == 0);
  return e2e::run_case(cases, argc, argv);
}
