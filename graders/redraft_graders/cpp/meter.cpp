// Runs inside the sandbox: starts one program, holds it to its limits and measures it.
// Measured from outside, a sandbox reports its own time and memory instead of the program's.
//
//   meter CPU_SECONDS WALL_SECONDS MEMORY_BYTES CAP_ADDRESSES STDOUT_BYTES STDERR_BYTES ROLE COMMAND...
//
// It reads a secret from stdin, so that the program cannot forge the report. On stderr it writes
// "started", then the secret with the report, then the start of the program's own stderr.
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <map>
#include <string>
#include <vector>

using std::string;

const size_t MAX_THREADS = 128, KEPT_ERROR_BYTES = 1 << 20;
const int POLL_MILLISECONDS = 20;

double now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

string read_file(const string& path) {
  char text[4096];
  int file = open(path.c_str(), O_RDONLY);
  ssize_t size = read(file, text, sizeof text);
  close(file);
  return string(text, size > 0 ? size : 0);
}

std::vector<int> numbered_entries(const string& path) {
  std::vector<int> numbers;
  if (DIR* folder = opendir(path.c_str())) {
    while (dirent* entry = readdir(folder))
      if (int number = atoi(entry->d_name)) numbers.push_back(number);
    closedir(folder);
  }
  return numbers;
}

string proc(int pid) { return "/proc/" + std::to_string(pid); }

// Seconds that a thread was ready to run, but had no core.
double queued(const string& thread) {
  double nanoseconds = 0;
  sscanf(read_file(thread + "/schedstat").c_str(), "%*f %lf", &nanoseconds);
  return nanoseconds / 1e9;
}

struct Member {
  int pid, parent;
  double cpu, resident;
};

// All descendants. Orphans are among them, because this process adopts them.
std::vector<Member> family() {
  std::multimap<int, Member> children;
  for (int pid : numbered_entries("/proc")) {
    string stat = read_file(proc(pid) + "/stat");
    Member member{pid, 0, 0, 0};
    double user, system, pages;
    const char* layout = ") %*c %d %*s %*s %*s %*s %*s %*s %*s %*s %*s %lf %lf"
                         " %*s %*s %*s %*s %*s %*s %*s %*s %lf";
    size_t name_end = stat.rfind(')');
    if (name_end == string::npos) continue;
    if (sscanf(&stat[name_end], layout, &member.parent, &user, &system, &pages) != 4) continue;
    member.cpu = (user + system) / sysconf(_SC_CLK_TCK);
    member.resident = pages * getpagesize();
    children.emplace(member.parent, member);
  }
  std::vector<Member> found;
  for (size_t next = 0; next <= found.size(); next++) {
    auto [first, last] = children.equal_range(next ? found[next - 1].pid : getpid());
    for (auto child = first; child != last; ++child) found.push_back(child->second);
    children.erase(first, last);
  }
  return found;
}

// Forks share pages, which this counts once.
double own_share_of_memory(const Member& member) {
  string rollup = read_file(proc(member.pid) + "/smaps_rollup");
  size_t place = rollup.find("Pss:");
  return place == string::npos ? member.resident : atof(&rollup[place + 4]) * 1024;
}

struct Usage {
  std::map<int, double> cpu_of;  // Kept for the dead too: a parent need not collect their time.
  double cpu = 0, memory = 0, waited = 0;
  size_t threads = 0;

  void sample() {
    std::vector<Member> members = family();
    double resident = 0;
    threads = 0;
    for (const Member& member : members) {
      cpu += fmax(0, member.cpu - cpu_of[member.pid]);
      cpu_of[member.pid] = member.cpu;
      resident += members.size() > 1 ? own_share_of_memory(member) : member.resident;
      for (int thread : numbered_entries(proc(member.pid) + "/task")) {
        waited = fmax(waited, queued(proc(member.pid) + "/task/" + std::to_string(thread)));
        threads++;
      }
    }
    memory = fmax(memory, resident);
  }
};

off_t size_of(int file) {
  struct stat facts;
  return fstat(file, &facts) ? 0 : facts.st_size;
}

void fail(const char* what) {
  fprintf(stderr, "%s: %s\n", what, strerror(errno));
  exit(1);
}

void redirect(int stream, const char* path, int mode) {
  int file = open(path, mode);
  if (file < 0 || dup2(file, stream) < 0) fail(path);
  close(file);
}

void cap(decltype(RLIMIT_AS) resource, double amount) {
  rlimit limit{rlim_t(amount), rlim_t(amount)};
  if (setrlimit(resource, &limit)) fail("the limits of this shell are too low (see ulimit -H -a)");
}

// Both ends open the pipes in one order, so each waits here until the other is ready.
void connect_streams(const string& role) {
  if (role == "asker") {
    redirect(0, "link/to-solution", O_RDONLY);
    redirect(1, "link/to-interactor", O_WRONLY);
  } else if (role == "interactor") {
    redirect(1, "link/to-solution", O_WRONLY);
    redirect(0, "link/to-interactor", O_RDONLY);
  } else {
    redirect(0, role == "reader" ? "in.txt" : "/dev/null", O_RDONLY);
  }
}

int main(int, char** argv) {
  double cpu_limit = atof(argv[1]), wall_limit = atof(argv[2]), memory_limit = atof(argv[3]);
  off_t output_limit = atoll(argv[5]);
  size_t error_limit = atoll(argv[6]);
  string role = argv[7];
  char** command = argv + 8;
  char secret[64] = "";
  prctl(PR_SET_DUMPABLE, 0);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  if (scanf("%63s", secret) != 1) fail("no secret");
  if (access(command[0], X_OK)) fail("cannot run a program from TMPDIR");
  connect_streams(role);
  // Output is held here until the timing is over, so a slow reader costs the program nothing.
  int reader = fcntl(1, F_DUPFD_CLOEXEC, 3), held = memfd_create("output", MFD_CLOEXEC);
  if (held < 0) fail("memfd_create");
  if (role == "asker" || role == "interactor") close(reader);
  else dup2(held, 1);
  cap(RLIMIT_STACK, memory_limit);
  int shared_wait = open("link/waited", (role == "interactor" ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
  int errors[2];
  if (pipe2(errors, O_CLOEXEC)) fail("pipe");
  sigset_t child_ended;
  sigemptyset(&child_ended);
  sigaddset(&child_ended, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child_ended, nullptr);

  fputs("started\n", stderr);
  double began = now();
  int child = fork();
  if (child < 0) fail("fork");
  if (child == 0) {
    sigprocmask(SIG_UNBLOCK, &child_ended, nullptr);
    // Otherwise a race would decide whether an interactor outlives its last, unread words.
    signal(SIGPIPE, role == "interactor" ? SIG_IGN : SIG_DFL);
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(errors[1], 2);
    cap(RLIMIT_CPU, ceil(cpu_limit) + 1);
    if (atoi(argv[4])) cap(RLIMIT_AS, memory_limit);
    execv(command[0], command);
    fail("exec");
  }
  for (int file : {0, 1, errors[1]}) close(file);
  fcntl(errors[0], F_SETFL, O_NONBLOCK);

  Usage usage;
  string said;
  const char* limit = nullptr;
  size_t error_bytes = 0;
  double wall = 0, waited = 0, sampled = began;
  int status = 0;
  pollfd events[] = {{errors[0], POLLIN, 0}, {signalfd(-1, &child_ended, SFD_NONBLOCK), POLLIN, 0}};
  for (bool has_ended = false; !has_ended && !limit;) {
    double meter_wait = queued("/proc/self");
    poll(events, 2, POLL_MILLISECONDS);
    char chunk[1 << 16];
    while (read(events[1].fd, chunk, sizeof chunk) > 0) continue;
    siginfo_t info{};
    waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT);
    has_ended = info.si_pid != 0;
    for (ssize_t size; error_bytes <= error_limit; error_bytes += size) {
      size = read(errors[0], chunk, sizeof chunk);
      if (size == 0) events[0].fd = -1;
      if (size <= 0) break;
      if (said.size() < KEPT_ERROR_BYTES) said.append(chunk, size);
    }
    if (error_bytes > error_limit || size_of(held) > output_limit) limit = "output_limit";
    if (!has_ended && now() - sampled < POLL_MILLISECONDS / 1e3) continue;
    sampled = now();
    usage.sample();
    // In a dialogue, the interactor's wait for a core is not the solution's time either.
    double other = 0;
    if (role == "interactor") (void)!pwrite(shared_wait, &usage.waited, sizeof other, 0);
    if (role == "asker") (void)!pread(shared_wait, &other, sizeof other, 0);
    double own_wait = has_ended ? queued("/proc/self") - meter_wait : 0;
    waited = usage.waited + other;
    wall = sampled - began;
    if (usage.cpu > cpu_limit) limit = "time_limit";
    else if (usage.memory > memory_limit) limit = "memory_limit";
    else if (usage.threads > MAX_THREADS) limit = "process_limit";
    else if (wall - waited - own_wait > wall_limit) limit = "wall_time_limit";
    else if (!has_ended && wall > 10 * wall_limit + 10) limit = "overloaded";
  }

  kill(-child, SIGKILL);
  kill(child, SIGKILL);
  waitpid(child, &status, 0);
  for (int sweep = 0; sweep < 100 && waitpid(-1, nullptr, WNOHANG) >= 0; sweep++) {
    for (const Member& member : family()) kill(member.pid, SIGKILL);
    usleep(1000);
    while (waitpid(-1, nullptr, WNOHANG) > 0) continue;
  }
  rusage total;
  getrusage(RUSAGE_CHILDREN, &total);
  double cpu = fmax(usage.cpu, total.ru_utime.tv_sec + total.ru_stime.tv_sec +
                                   (total.ru_utime.tv_usec + total.ru_stime.tv_usec) / 1e6);
  double memory = fmax(usage.memory, total.ru_maxrss * 1024.0);
  if (!limit && cpu > cpu_limit) limit = "time_limit";
  if (!limit && memory > memory_limit) limit = "memory_limit";
  for (off_t sent = 0; !limit && sent < size_of(held);) {
    char chunk[1 << 16];
    ssize_t size = write(reader, chunk, pread(held, chunk, sizeof chunk, sent));
    if (size <= 0) fail("output");
    sent += size;
  }
  fprintf(stderr,
          "%s{\"limit\":\"%s\",\"exit_code\":%d,\"cpu\":%.3f,\"wall\":%.3f,\"waited\":%.3f,"
          "\"memory\":%.0f}\n",
          secret, limit ? limit : "", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
          cpu, wall, waited, memory);
  fwrite(said.data(), 1, said.size(), stderr);
}
