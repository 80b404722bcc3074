export interface MemoryTables {}
