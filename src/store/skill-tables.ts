export interface SkillTables {
  installed_skills: {
    tenant: string;
    name: string;
    /** Of its folder, among the blobs. */
    tree: string;
    /** A skill outlasts the run that installed it, so this is no foreign key. */
    run_id: string;
    installed_at: number;
  };
}
