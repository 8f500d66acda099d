#include "tests/support/wait.h"

static const int64_t SHORTEST_NAP_NS = 50 * NS_PER_US;

bool nap_unless_overdue(int64_t since_ns, int64_t longest_nap_ns, double seconds)
{
    int64_t waited_ns = clock_now_ns() - since_ns, nap_ns = SHORTEST_NAP_NS + waited_ns / 8;
    if ((double)waited_ns > seconds * NS_PER_S)
        return false;
    clock_sleep(nap_ns < longest_nap_ns ? nap_ns : longest_nap_ns);
    return true;
}
