#include "cli/fleet/hosts.h"

#include <netdb.h>

#include <algorithm>
#include <array>

#include "report/reading/refusal.h"
#include "report/reading/text_file.h"
#include "report/strings.h"
#include "runtime/text.h"

namespace ridgeline::cli {
namespace {

using report::excerpt;

constexpr std::size_t kMostHosts = 10000;

// Options that only matter to someone who logs in, or that the user's config should settle.
constexpr std::string_view kDroppedFlags = "46AaCfgNnqTtvXxY";
constexpr std::string_view kDroppedWithValue = "DLR";
constexpr std::array<std::string_view, 5> kDroppedSettings{
    "identitiesonly", "serveralivecountmax", "serveraliveinterval", "stricthostkeychecking", "userknownhostsfile"};

// Quotes hold spaces together, and a word that begins with # starts a comment.
std::vector<std::string> words_of(std::string_view line) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (const char c : line) {
    if (quote == 0 && (c == ' ' || c == '\t')) {
      in_word = false;
      continue;
    }
    if (!in_word && c == '#') break;
    if (!in_word) words.emplace_back();
    in_word = true;
    if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) throw InvalidArgument("a quote is not closed");
  return words;
}

// ssh hands a host's name and user to the shell of a ProxyCommand, so they may hold nothing that one acts on.
std::string checked(std::string_view text, std::string_view what, std::string_view punctuation) {
  constexpr std::size_t kLongest = 255;
  const auto is_plain = [&](char c) {
    return report::is_letter(c) || report::is_digit(c) || punctuation.find(c) != std::string_view::npos;
  };
  if (text.empty() || text.size() > kLongest || text.front() == '-' || !std::ranges::all_of(text, is_plain)) {
    fail<InvalidArgument>(excerpt(text), " is not ", what, "; that takes letters, digits and any of ", punctuation,
                          " and does not begin with -");
  }
  return std::string(text);
}

int port_in(std::string_view text) {
  const int port = report::parsed<int>(text).value_or(0);
  if (port < 1 || port > 65535) fail<InvalidArgument>(excerpt(text), " is not a port from 1 to 65535");
  return port;
}

template <class Field, class Value>
void set_once(Field& field, const Value& value, std::string_view what) {
  if (field != Field{} && field != value) fail<InvalidArgument>("it gives more than one ", what);
  field = value;
}

void set_user(Host& host, std::string_view text) { set_once(host.user, checked(text, "a user", "._-+@"), "user"); }

void set_destination(Host& host, std::string_view text) {
  if (!host.name.empty()) {
    fail<InvalidArgument>(excerpt(text), " follows the host; a line takes one host, and no command");
  }
  if (constexpr std::string_view kScheme = "ssh://"; text.starts_with(kScheme)) text.remove_prefix(kScheme.size());
  if (const std::size_t at = text.rfind('@'); at != std::string_view::npos) {
    set_user(host, text.substr(0, at));
    text.remove_prefix(at + 1);
  }
  // A bare IPv6 address has several colons and no port.
  const std::size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && (text.find(':') == colon || text.substr(0, colon).ends_with(']'))) {
    set_once(host.port, port_in(text.substr(colon + 1)), "port");
    text = text.substr(0, colon);
  }
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  host.name = checked(text, "a host", "._-:");
}

void set_option(Host& host, char letter, const std::string& value) {
  const std::string setting = report::lower_case(value.substr(0, value.find_first_of("= ")));
  if (letter == 'p') {
    set_once(host.port, port_in(value), "port");
  } else if (letter == 'l') {
    set_user(host, value);
  } else if (letter == 'i') {
    set_once(host.identity, checked(value, "a key's file", "._-+@/~ "), "key");
  } else if (letter == 'o' && std::ranges::count(kDroppedSettings, setting) == 0) {
    fail<InvalidArgument>("-o ", excerpt(value), " is not taken from a hosts file; put it in your ssh config");
  }
}

// Returns whether it took the next word as its value.
bool read_options(Host& host, const std::string& word, const std::string* next) {
  const std::size_t at = word.find_first_not_of(kDroppedFlags, 1);
  if (at == std::string::npos) return false;
  const char letter = word[at];
  if (concat("plio", kDroppedWithValue).find(letter) == std::string::npos) {
    fail<InvalidArgument>("the option ", excerpt(word), " is not taken from a hosts file; put it in your ssh config");
  }
  const bool takes_next = at + 1 == word.size();
  if (takes_next && next == nullptr) fail<InvalidArgument>(excerpt(word), " needs a value");
  set_option(host, letter, takes_next ? *next : word.substr(at + 1));
  return takes_next;
}

Host host_in(const std::vector<std::string>& words) {
  constexpr std::string_view kPrice = "price=";
  Host host;
  std::size_t i = words.front() == "$" ? 1 : 0;  // a prompt that was copied too
  if (i < words.size() && words[i] == "ssh") ++i;
  for (; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word.starts_with(kPrice)) {
      set_once(host.price_per_hour, price_in(word.substr(kPrice.size())), "price");
    } else if (!word.starts_with('-')) {
      set_destination(host, word);
    } else if (read_options(host, word, i + 1 < words.size() ? &words[i + 1] : nullptr)) {
      ++i;
    }
  }
  if (host.name.empty()) throw InvalidArgument("it names no host");
  return host;
}

// A number can be written in many ways, such as 127.1 or 0:0::1. No name server is asked.
std::string plain_spelling(const std::string& name) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST;
  addrinfo* found = nullptr;
  if (getaddrinfo(name.c_str(), nullptr, &hints, &found) != 0) {
    return report::lower_case(name.substr(0, name.find_last_not_of('.') + 1));
  }
  std::array<char, NI_MAXHOST> digits{};
  getnameinfo(found->ai_addr, found->ai_addrlen, digits.data(), digits.size(), nullptr, 0, NI_NUMERICHOST);
  freeaddrinfo(found);
  return digits.data();
}

}  // namespace

std::string Host::address() const {
  constexpr int kSshPort = 22;
  return concat(plain_spelling(name), " port ", port.value_or(kSshPort));
}

std::string Host::label() const {
  const bool bracketed = port && name.find(':') != std::string::npos;
  return concat(user, user.empty() ? "" : "@", bracketed ? '[' + name + ']' : name, port ? concat(':', *port) : "");
}

double price_in(std::string_view text) {
  const double price = report::parsed<double>(text.substr(text.starts_with('$') ? 1 : 0)).value_or(0);
  if (!(price >= 1e-6 && price <= 1e9))
    fail<InvalidArgument>(excerpt(text), " is not a price above zero, such as 2.49");
  return price;
}

std::vector<Host> hosts_in(std::string_view text) {
  std::vector<Host> hosts;
  for (report::Lines lines(text); lines.advance();) {
    try {
      const std::vector<std::string> words = words_of(lines.text());
      if (words.empty()) continue;
      if (hosts.size() == kMostHosts) fail<InvalidArgument>("there are more than ", kMostHosts, " hosts");
      hosts.emplace_back(host_in(words)).line = lines.number();
    } catch (const InvalidArgument& fault) {
      report::refuse_line(lines.number(), fault.what());
    }
  }
  if (hosts.empty()) throw InvalidArgument("it names no host");
  return hosts;
}

}  // namespace ridgeline::cli
