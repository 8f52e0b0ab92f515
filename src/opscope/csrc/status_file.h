// The file that holds a job's status. It has the profile's name until the profile needs that itself.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <mutex>
#include <string>

namespace opscope::python {

class StatusFile {
 public:
  // With an empty `wanted`, only `beside` is used. If that is empty too, nothing is written.
  void move_to(std::string wanted, std::string beside, mode_t mode) {
    std::lock_guard guard(mutex_);
    wanted_ = std::move(wanted);
    beside_ = std::move(beside);
    mode_ = mode;
    if (is_as_written() && written_ != wanted_ && std::rename(written_.c_str(), beside_.c_str()) == 0) {
      written_ = beside_;
    }
  }

  // A failure is not reported. The job goes on, and the next write may succeed.
  void write(const std::string& text) {
    std::lock_guard guard(mutex_);
    const std::string draft = beside_ + "." + std::to_string(getpid()) + ".part";
    const int file = beside_.empty() ? -1 : create(draft);
    if (file < 0) {
      return;
    }
    struct stat status{};
    const bool is_whole = ::write(file, text.data(), text.size()) == static_cast<ssize_t>(text.size()) &&
                          fstat(file, &status) == 0;
    const std::string path = close(file) == 0 && is_whole ? choose_path() : "";
    if (path.empty() || std::rename(draft.c_str(), path.c_str()) != 0) {
      unlink(draft.c_str());
      return;
    }
    written_ = path;
    inode_ = status.st_ino;
  }

  void withdraw() {
    std::lock_guard guard(mutex_);
    if (is_as_written()) {
      unlink(written_.c_str());
    }
    written_.clear();
  }

 private:
  int create(const std::string& path) const {
    return open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode_);
  }

  // Another job may have taken the name since.
  bool is_as_written() const {
    struct stat status{};
    return !written_.empty() && stat(written_.c_str(), &status) == 0 && status.st_ino == inode_;
  }

  std::string choose_path() const {
    if (is_as_written()) {
      return written_;
    }
    const int claim = wanted_.empty() ? -1 : create(wanted_);
    return claim >= 0 && close(claim) == 0 ? wanted_ : beside_;
  }

  std::mutex mutex_;
  std::string wanted_;
  std::string beside_;
  mode_t mode_ = 0;
  std::string written_;
  ino_t inode_ = 0;
};

} // namespace opscope::python
