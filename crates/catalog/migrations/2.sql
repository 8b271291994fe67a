-- Tokens that let an agent enrol. Only the SHA-256 of each secret is kept, here and below.
CREATE TABLE millrace_enrolments (
    hash TEXT NOT NULL PRIMARY KEY, name TEXT NOT NULL, author TEXT NOT NULL, created BIGINT NOT NULL, expires BIGINT NOT NULL
);
-- Each enrolled agent, with its last report.
CREATE TABLE millrace_agents (
    name TEXT NOT NULL PRIMARY KEY, hash TEXT NOT NULL, enrolled BIGINT NOT NULL,
    heard BIGINT NOT NULL, address TEXT NOT NULL, report TEXT NOT NULL
);
