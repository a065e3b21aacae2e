-- A store of format 1, which every later release must open. Never edit this: add version_2.sql.
-- Beside the database, job 1 and job 2 have an `ID.input` and job 3 an `ID.result`, of 5 bytes.
PRAGMA application_id = 1886679926;
PRAGMA user_version = 1;
CREATE TABLE jobs (
    id TEXT PRIMARY KEY, owner TEXT NOT NULL,
    model TEXT, weights TEXT, task TEXT NOT NULL, output TEXT NOT NULL, options TEXT NOT NULL,
    name TEXT NOT NULL, size INTEGER NOT NULL, room INTEGER NOT NULL, state TEXT NOT NULL,
    created REAL NOT NULL, queued REAL NOT NULL, started REAL, finished REAL, expires REAL,
    step TEXT NOT NULL, deaths TEXT NOT NULL, suspect INTEGER NOT NULL, outcome TEXT NOT NULL
);
CREATE INDEX jobs_in_order ON jobs (state, queued);
CREATE INDEX jobs_by_expiry ON jobs (expires);
INSERT INTO jobs VALUES ('11111111111111111111111111111111',
    'a650177c0d11e4d9abd6190c9c64bba5fc97bdac252244437e0c9567cad48029',
    'parts', 'abc123', 'segmentation', 'ply', '{"output": "ply", "up": "y"}', 'scan.xyz',
    5, 16394, 'running', 1700000001, 1700000001, 1700000010, NULL, NULL, 'infer 3', '[]', 0,
    '{}');
INSERT INTO jobs VALUES ('22222222222222222222222222222222',
    '067d74f3aba081747fd3363f9c83ac0b186f5cee7f0bc0d02f4d2d935201feeb',
    'parts', 'abc123', 'segmentation', 'ply', '{"output": "ply", "up": "y"}', 'scan.xyz',
    5, 16394, 'queued', 1700000002, 1700000002, NULL, NULL, NULL, '', '[]', 0,
    '{}');
INSERT INTO jobs VALUES ('33333333333333333333333333333333',
    '33537c3f4a40f53f6c04b0463761751603af03515a13f8d9e75fdc77ce1fe8c6',
    'parts', 'abc123', 'segmentation', 'ply', '{"output": "ply", "up": "y"}', 'scan.xyz',
    5, 16389, 'done', 1700000003, 1700000003, 1700000010, 1700000020, 99999999999, 'write', '[]', 0,
    '{"points": 3, "counts": {"seat": 3}, "notes": [], "result_bytes": 5}');
INSERT INTO jobs VALUES ('44444444444444444444444444444444',
    'c0c3150706e944c53f66e5a43363a88f426b9a727ce3cd4b98825cc406a21ed5',
    'parts', 'abc123', 'segmentation', 'ply', '{"output": "ply", "up": "y"}', 'scan.xyz',
    5, 16384, 'failed', 1700000004, 1700000004, 1700000010, 1700000020, 99999999999, 'read', '[]', 0,
    '{"error": {"code": "no_points", "detail": "the file is empty"}}');
INSERT INTO jobs VALUES ('55555555555555555555555555555555',
    '8e130e1449f7b237cbc1d8cfc6dafbf7a62af4d04d02d174c204d70bc4bb716b',
    'parts', 'abc123', 'segmentation', 'ply', '{"output": "ply", "up": "y"}', 'scan.xyz',
    5, 16384, 'cancelled', 1700000005, 1700000005, NULL, 1700000020, 99999999999, '', '[]', 0,
    '{}');
