/* `far_away PORT`: passes connections from the listening socket that is its standard input on to
 * that loopback port. Each answer is held for DELAY_NS, without holding up those behind it. To both
 * ends that is the same as half each way, and it takes one timer in place of two. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

struct link { int client, server; };
struct held { struct held *next; long long due; ssize_t size; char bytes[]; };

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void *pass_requests(void *argument) {
    struct link *link = argument;
    char bytes[1 << 16];
    ssize_t size;
    while ((size = read(link->client, bytes, sizeof bytes)) > 0)
        if (write(link->server, bytes, size) != size) break;
    shutdown(link->server, SHUT_RDWR);
    return NULL;
}

static void *pass_answers(void *argument) {
    struct link *link = argument;
    struct pollfd server = {link->server, POLLIN, 0};
    struct held *first = NULL, *last = NULL;
    char bytes[1 << 16];
    pthread_t requests;
    pthread_create(&requests, NULL, pass_requests, link);
    while (first || server.fd >= 0) {
        struct timespec wait = {0, first ? first->due - now() : 0};
        if (first && wait.tv_nsec <= 0) {
            struct held *sent = first;
            send(link->client, sent->bytes, sent->size, 0);
            first = sent->next;
            free(sent);
        } else if (ppoll(&server, 1, first ? &wait : NULL, NULL) > 0) {
            ssize_t size = read(link->server, bytes, sizeof bytes);
            if (size <= 0) {
                server.fd = -1;
                continue;
            }
            struct held *answer = malloc(sizeof *answer + size);
            *answer = (struct held){NULL, now() + DELAY_NS, size};
            memcpy(answer->bytes, bytes, size);
            last = first ? (last->next = answer) : (first = answer);
        }
    }
    shutdown(link->client, SHUT_RDWR);
    pthread_join(requests, NULL);
    close(link->client);
    close(link->server);
    free(link);
    return NULL;
}

int main(int count, char **arguments) {
    struct sockaddr_in address = {AF_INET, htons(atoi(arguments[1])), {htonl(INADDR_LOOPBACK)}};
    int client, yes = 1;
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_TIMERSLACK, 1);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while ((client = accept(STDIN_FILENO, NULL, NULL)) >= 0) {
        struct link *link = malloc(sizeof *link);
        pthread_t thread;
        *link = (struct link){client, socket(AF_INET, SOCK_STREAM, 0)};
        if (connect(link->server, (struct sockaddr *)&address, sizeof address)) break;
        setsockopt(link->client, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
        setsockopt(link->server, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
        pthread_create(&thread, NULL, pass_answers, link);
        pthread_detach(thread);
    }
    return 1;
}
