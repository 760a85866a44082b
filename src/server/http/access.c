#include "server/http/access.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <string.h>
#include <strings.h>

#define LOOPBACK_NAMES "localhost,127.0.0.1,::1"

typedef struct name {
    const char *text;
    size_t length;
} name;

static name without_brackets(name n)
{
    return n.length >= 2 && n.text[0] == '[' && n.text[n.length - 1] == ']'
               ? (name){n.text + 1, n.length - 2}
               : n;
}

/* Any port will do, since a tunnel or a container may change it. Empty if it is malformed. */
static name name_in_host(const char *host)
{
    const char *end = host[0] == '[' ? strchrnul(host, ']') : strchrnul(host, ':');
    end += *end == ']';
    const bool is_whole = !*end || (*end == ':' && !end[1 + strspn(end + 1, "0123456789")]);
    return without_brackets((name){host, is_whole ? (size_t)(end - host) : 0});
}

static bool is_listed(const char *list, name wanted)
{
    for (; list && *list; list += strspn(list, ", ")) {
        const size_t length = strcspn(list, ", ");
        const name own = without_brackets((name){list, length});
        if (own.length > 0 && own.length == wanted.length &&
            strncasecmp(own.text, wanted.text, own.length) == 0)
            return true;
        list += length;
    }
    return false;
}

static bool is_origin_of(const char *origin, const char *scheme, const char *host)
{
    return strncasecmp(origin, scheme, strlen(scheme)) == 0 &&
           strcasecmp(origin + strlen(scheme), host) == 0;
}

bool server_check_site(const server_settings *settings, const char *host, const char *origin,
                       server_refusal *refusal)
{
    const name asked = name_in_host(host ? host : "");
    /* Only such a name can be a proxy's, which may add TLS. */
    const bool is_configured = is_listed(settings->allowed_hosts, asked);
    if (!host ||
        (!is_configured && !is_listed(LOOPBACK_NAMES, asked) && !is_listed(settings->host, asked)))
        return server_refuse(refusal, 403, "forbidden_host", "",
                             "the request's Host is not a name of this server; --allow-host adds "
                             "one");
    return !origin || is_origin_of(origin, "http://", host) ||
           (is_configured && is_origin_of(origin, "https://", host)) ||
           server_refuse(refusal, 403, "forbidden_origin", "",
                         "the request's Origin is another site, and only this server's own page "
                         "may ask");
}

/* Through their digests, so that the time does not tell the key's length either. */
static bool are_equal_in_constant_time(const char *a, const char *b)
{
    unsigned char first[SHA256_DIGEST_LENGTH], second[SHA256_DIGEST_LENGTH];
    return SHA256((const unsigned char *)a, strlen(a), first) &&
           SHA256((const unsigned char *)b, strlen(b), second) &&
           CRYPTO_memcmp(first, second, sizeof first) == 0;
}

bool server_check_key(const server_settings *settings, const char *authorization,
                      server_refusal *refusal)
{
    static const char scheme[] = "Bearer ";
    if (!settings->key)
        return true;
    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return server_refuse(refusal, 401, "invalid_api_key", "",
                             "this server needs its key, in the header Authorization: Bearer KEY");
    const char *given = authorization + strlen(scheme);
    return are_equal_in_constant_time(given + strspn(given, " "), settings->key) ||
           server_refuse(refusal, 401, "invalid_api_key", "", "the key is wrong");
}
