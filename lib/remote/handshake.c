#include "lib/remote/handshake.h"

#include <string.h>

#include "lib/remote/key.h"

enum role { ROLE_LOOP = 'L', ROLE_WORKER = 'W' };

/* The role is part of the proof, so that nobody can hand one end's proof back as the other's. */
static struct secret proof_of(enum role role, const struct handshake *handshake,
                              const struct secret *key)
{
    const struct {
        uint32_t role;
        struct greeting loop, worker;
    } text = {role, handshake->loop, handshake->worker};
    return remote_secrets->prove(key, &text, sizeof text);
}

static int send_greeting(struct connection *connection, struct greeting *greeting,
                         struct error *err)
{
    *greeting = message_greeting(remote_secrets->random());
    return connection_send(
        connection,
        (struct message){.kind = MESSAGE_GREETING, .body = greeting, .size = sizeof *greeting},
        err);
}

static int send_proof(struct connection *connection, struct secret proof, struct error *err)
{
    return connection_send(
        connection, (struct message){.kind = MESSAGE_PROOF, .body = &proof, .size = sizeof proof},
        err);
}

static bool is_proof(const struct message *message, struct secret proof)
{
    return message->kind == MESSAGE_PROOF && remote_secrets->equal(message->body, &proof);
}

static int prove_to_worker(struct connection *connection, const struct secret *key,
                           const char *key_file, const atomic_bool *stop, struct error *err)
{
    struct handshake handshake = {0};
    struct message answer = {0};
    if (send_greeting(connection, &handshake.loop, err) < 0 ||
        connection_expect(connection, MESSAGE_GREETING, stop, &answer, err) < 0 ||
        message_check_greeting(&answer, "worker", err) < 0)
        return -1;
    handshake.worker = *(const struct greeting *)answer.body;
    if (send_proof(connection, proof_of(ROLE_LOOP, &handshake, key), err) < 0 ||
        (connection_expect(connection, MESSAGE_PROOF, stop, &answer, err) < 0 &&
         answer.kind != MESSAGE_REFUSAL))
        return -1;
    if (!is_proof(&answer, proof_of(ROLE_WORKER, &handshake, key)))
        return fail_input(err,
                          "the worker does not have the key in %s; copy one key file to both hosts",
                          key_file);
    return 0;
}

int handshake_dial(struct connection *connection, const struct sockaddr_storage *address,
                   const char *key_file, const atomic_bool *stop, struct error *err)
{
    struct secret key;
    connection->socket = -1;
    int result = key_read(key_file, &key, err);
    if (result == 0)
        result = connection_dial(connection, address, stop, err);
    if (result == 0)
        result = prove_to_worker(connection, &key, key_file, stop, err);
    explicit_bzero(&key, sizeof key);
    if (result < 0)
        connection_close(connection);
    return result;
}

int handshake_answer(struct handshake *handshake, struct connection *connection,
                     const struct secret *key, const struct message *message, struct error *err)
{
    if (!handshake->greeted) {
        /* A loop of another version is greeted too, so that it can name ours. */
        if (send_greeting(connection, &handshake->worker, err) < 0 ||
            message_check_greeting(message, "loop", err) < 0)
            return -1;
        handshake->loop = *(const struct greeting *)message->body;
        handshake->greeted = true;
        return 0;
    }
    handshake->proven = is_proof(message, proof_of(ROLE_LOOP, handshake, key));
    if (handshake->proven)
        return send_proof(connection, proof_of(ROLE_WORKER, handshake, key), err);
    char text[] = "it did not prove the key";
    connection_send(connection, message_refusal(text), NULL);
    return fail_runtime(err, "%s", text);
}
