"""Who is calling, and what they may do.

In reading order:
    access_file  the file that lists the users
    users        from a token or a client certificate to a user
    node_tokens  the node to which a service-account token is bound
    issuer_keys  the keys that sign such tokens
    rights       what each role may do
    own_queues   what a tenant sees of Queues
"""
