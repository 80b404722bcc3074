import { Moon, Sun } from 'lucide-react';
import { useState } from 'react';

const STORED = 'perdure.theme';

const systemTheme = () => (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light');

export function applyTheme(): void {
  document.documentElement.dataset.theme = localStorage.getItem(STORED) ?? 'system';
}

export function ThemeButton() {
  const [theme, setTheme] = useState(() => localStorage.getItem(STORED) ?? systemTheme());
  const other = theme === 'dark' ? 'light' : 'dark';
  function change() {
    if (other === systemTheme()) localStorage.removeItem(STORED);
    else localStorage.setItem(STORED, other);
    applyTheme();
    setTheme(other);
  }
  return (
    <button
      className="quiet icon"
      onClick={change}
      aria-label={`Use the ${other} theme`}
      title={`Use the ${other} theme`}
    >
      {other === 'dark' ? <Moon /> : <Sun />}
    </button>
  );
}
